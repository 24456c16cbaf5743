package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/sdk"
)

// fileKind is a kind of file that a command writes.
type fileKind struct {
	name string
	// A file is of this kind if it has one of the extensions, or its head is recognised.
	extensions []string
	recognise  func(head []byte) bool
}

var (
	pageFile    = fileKind{"a page", []string{".html", ".htm"}, regexp.MustCompile(`(?i)^<!doctype html`).Match}
	junitFile   = fileKind{"a JUnit report", []string{".xml"}, regexp.MustCompile(`^<\?xml.*\s*<testsuite`).Match}
	profileFile = fileKind{"a profile", []string{".prof", ".pprof"}, isProfile}
	// recordingFile has no extension of its own, since other traces are JSON Lines too.
	recordingFile = fileKind{"a recording", nil, regexp.MustCompile(`^\{"timestamp":[^\n]*"block_size":`).Match}
)

// isProfile tells a profile from a gzipped trace: it starts with a field of a protocol buffer, not with text.
func isProfile(head []byte) bool {
	var start [16]byte
	unzipped, err := gzip.NewReader(bytes.NewReader(head))
	if err == nil {
		_, err = io.ReadFull(unzipped, start[:])
	}
	const timeField, continues = 9 << 3, 0x80
	return err == nil && start[0] == timeField && start[1]&start[2]&start[3]&continues != 0
}

// checkOutput refuses to let a flag write to one of the command's inputs, or to a file
// of another kind. An empty path passes.
func checkOutput(cmd *cobra.Command, flag, path string, kind fileKind) error {
	if path == "/dev/stdout" || path == "/dev/stderr" {
		return nil
	}
	output, _ := os.Stat(path)
	if output == nil || !output.Mode().IsRegular() || output.Size() == 0 {
		return nil // Nothing can be lost, and writing will say if it cannot be done.
	}
	for _, name := range append([]string{"/dev/stdin", cmd.Flag("config").Value.String()}, cmd.Flags().Args()...) {
		if input, err := os.Stat(name); err == nil && os.SameFile(input, output) {
			return inputError{fmt.Errorf("%s: %s is an input of this command; name another file", flag, path)}
		}
	}
	if slices.Contains(kind.extensions, strings.ToLower(filepath.Ext(path))) {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return inputError{fmt.Errorf("%s: %w", flag, err)}
	}
	defer file.Close()
	const headBytes = 64 << 10
	if head, _ := io.ReadAll(io.LimitReader(file, headBytes)); !kind.recognise(head) {
		return inputError{fmt.Errorf("%s: %s exists and is not %s; name another file, or remove it first", flag, path, kind.name)}
	}
	return nil
}

// terminalWriter escapes the control characters in a command's results, but for those
// that lay out text. JSON stays valid: its encoder has escaped all but those written \u0080.
type terminalWriter struct{ io.Writer }

var controls = regexp.MustCompile(`[\x00-\x08\x0b-\x1f\x{80}-\x{9f}]`)

func (w terminalWriter) Write(text []byte) (int, error) {
	if _, err := io.WriteString(w.Writer, controls.ReplaceAllStringFunc(string(text), sdk.Printable)); err != nil {
		return 0, err
	}
	return len(text), nil
}

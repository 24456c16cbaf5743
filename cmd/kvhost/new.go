package main

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/sdk"
)

//go:embed scaffold/*.tmpl
var scaffoldTemplates embed.FS

func newCommand() *cobra.Command {
	var checkout string
	cmd := &cobra.Command{
		Use:   "new DIR",
		Short: "Write a working connector to start from",
		Long: `Writes a Go module with a connector that is named after DIR, its conformance
test, a configuration and a README. DIR must be new or empty.

The module takes the SDK from a checkout of kvhost. Without --sdk, that is the
one around the working directory, or else the one that this program came from.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := newScaffold(args[0], checkout)
			if err != nil {
				return inputError{err}
			}
			if err := s.write(); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(),
				"Wrote the connector %q to %s. There, run:\n\n  go test\n  go build\n  kvhost replay --config kvhost.yaml\n", s.Name, s.dir)
			return err
		},
	}
	cmd.Flags().StringVar(&checkout, "sdk", "", "the `DIR` of a kvhost checkout")
	return cmd
}

// scaffold is a connector's module, about to be written. Templates see its exported fields.
type scaffold struct {
	Name, Executable string

	dir      string
	checkout checkout
}

func newScaffold(dir, checkoutPath string) (s scaffold, err error) {
	const prefix = "kvhost-connector-"
	if s.dir, err = filepath.Abs(dir); err != nil {
		return s, err
	}
	base := strings.TrimPrefix(strings.ToLower(filepath.Base(s.dir)), prefix)
	s.Name = strings.Join(regexp.MustCompile(`[a-z0-9_]+`).FindAllString(base, -1), "-")
	s.Executable = prefix + s.Name
	if s.Name == "" {
		return s, fmt.Errorf("%q names the connector, so it needs a letter from a to z or a digit", filepath.Base(s.dir))
	}
	if s.Name == "none" || slices.ContainsFunc(builtins, func(p sdk.Plugin) bool { return p.Name() == s.Name }) {
		return s, fmt.Errorf("%q already selects a built-in connector; give the directory another name", s.Name)
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != ".git" }) {
		return s, fmt.Errorf("%q is not empty; name a new directory", dir)
	}
	s.checkout, err = findCheckout(checkoutPath)
	return s, err
}

func (s scaffold) write() error {
	goMod, err := s.checkout.dependentModule(s.Executable)
	if err != nil {
		return err
	}
	files := map[string][]byte{"go.mod": goMod, "go.sum": s.checkout.sums}
	for _, t := range template.Must(template.ParseFS(scaffoldTemplates, "scaffold/*")).Templates() {
		var text bytes.Buffer
		if err := t.Execute(&text, s); err != nil {
			return err
		}
		files[strings.TrimSuffix(t.Name(), ".tmpl")] = text.Bytes()
	}
	if err := os.MkdirAll(s.dir, 0o777); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(s.dir, name), text, 0o666); err != nil {
			return err
		}
	}
	return nil
}

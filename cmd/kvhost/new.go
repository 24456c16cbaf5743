package main

import (
	"bytes"
	"cmp"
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
	"golang.org/x/mod/module"

	"github.com/kvhost/kvhost/sdk"
)

//go:embed all:scaffold
var scaffoldTemplates embed.FS

type newFlags struct{ language, module, checkout string }

func newCommand() *cobra.Command {
	var f newFlags
	cmd := &cobra.Command{
		Use:   "new DIR",
		Short: "Write a working connector to start from",
		Long: `Writes a project in Go or Python with a connector that is named after DIR, its
conformance test and a configuration. DIR must be new or empty.

The project takes the SDK from a checkout or an unpacked archive of kvhost.
Without --sdk, that is the one around the working directory, or else the one that
this program came from. If there is none, this program's own copy of the SDK is
written to ~/.local/share/kvhost.`,
		Example: `  kvhost new mystore --lang python
  kvhost new mystore --module example.com/team/mystore`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	cmd.Flags().StringVar(&f.language, "lang", "go", "the `LANGUAGE` to write: go or python")
	cmd.Flags().StringVar(&f.module, "module", "", "the `PATH` of the Go module; kvhost-connector-NAME by default")
	cmd.Flags().StringVar(&f.checkout, "sdk", "", "the `DIR` of a kvhost checkout or unpacked archive")
	_ = cmd.RegisterFlagCompletionFunc("lang", cobra.FixedCompletions([]string{"go", "python"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (f newFlags) run(cmd *cobra.Command, dir string) error {
	s, err := newScaffold(dir, f)
	if err != nil {
		return inputError{err}
	}
	if err := s.write(); err != nil {
		return err
	}
	next := []string{"python3 -m venv .venv", ".venv/bin/pip install -e '.[test]'", ".venv/bin/pytest"}
	if s.language == "go" {
		next = []string{"go test", "go build -o " + s.Executable}
		if err := tidyModule(cmd.Context(), s.dir); err != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "go.mod lists more than it needs until you run `go mod tidy`, which failed: %v\n", err)
		}
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote the connector %q to %s. There, run:\n\n  %s\n  kvhost replay --config kvhost.yaml\n",
		s.Name, s.dir, strings.Join(next, "\n  "))
	return err
}

// scaffold is a connector's project, about to be written. Templates see its exported fields.
type scaffold struct {
	Name, Executable string
	// Module is the path of the Go module, or the name of the Python one.
	Module string
	// PythonSDK is the directory of the package kvhost_sdk.
	PythonSDK string

	language string
	dir      string
	checkout checkout
}

func newScaffold(dir string, f newFlags) (s scaffold, err error) {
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
	if err := s.chooseLanguage(f); err != nil {
		return s, err
	}
	if s.checkout, err = findCheckout(f.checkout); err != nil {
		return s, err
	}
	if s.language == "python" {
		s.PythonSDK, err = s.checkout.pythonSDK()
	}
	return s, err
}

func (s *scaffold) chooseLanguage(f newFlags) error {
	s.language = strings.ToLower(f.language)
	switch {
	case s.language == "go":
		s.Module = cmp.Or(f.module, s.Executable)
		if err := module.CheckImportPath(s.Module); err != nil || s.Module == modulePath {
			return fmt.Errorf("--module: %q cannot name the module; write a path like example.com/team/%s", s.Module, s.Executable)
		}
	case s.language != "python":
		return fmt.Errorf("--lang: %q is not known; use go or python", f.language)
	case f.module != "":
		return errors.New("--module: names a Go module; a project in Python is named after its directory")
	case strings.HasSuffix(s.Name, "_"):
		return fmt.Errorf("%q names a Python project, so it must end with a letter or a digit", s.Name)
	default:
		s.Module = strings.ReplaceAll(s.Executable, "-", "_")
	}
	return nil
}

func (s scaffold) write() error {
	files := map[string][]byte{}
	if s.language == "go" {
		goMod, err := s.checkout.dependentModule(s.Module)
		if err != nil {
			return err
		}
		files["go.mod"] = goMod
		files["go.sum"] = s.checkout.sums
	}
	for _, t := range template.Must(template.ParseFS(scaffoldTemplates, "scaffold/"+s.language+"/*")).Templates() {
		var text bytes.Buffer
		if err := t.Execute(&text, s); err != nil {
			return err
		}
		name := strings.TrimSuffix(t.Name(), ".tmpl")
		if name == "connector.py" {
			name = s.Module + ".py"
		}
		files[name] = text.Bytes()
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

package launch

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

// ExecutablePrefix comes before the name of an installed connector.
const ExecutablePrefix = "kvhost-connector-"

// Installed returns the command line of every connector that has a name.
func Installed(discovery sdk.Discovery) map[string][]string {
	commands := map[string][]string{}
	maps.Copy(commands, discovery.Builtin)
	// Like os/exec, never run a program from wherever the user happens to stand.
	onPath := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, dir := range slices.Concat(discovery.Dirs, onPath) {
		entries, _ := os.ReadDir(dir) // PATH often names directories that are not there.
		for _, entry := range entries {
			name, ok := strings.CutPrefix(entry.Name(), ExecutablePrefix)
			if !ok || commands[name] != nil {
				continue
			}
			if path, err := executable(filepath.Join(dir, entry.Name())); err == nil {
				commands[name] = []string{path}
			}
		}
	}
	return commands
}

func executable(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return exec.LookPath(path)
}

// Resolve says how to start the connector that spec selects, and checks its pinned digest.
func Resolve(spec sdk.Spec, discovery sdk.Discovery, logger hclog.Logger) (Config, error) {
	argv, err := commandLine(spec, discovery)
	if err != nil {
		return Config{}, err
	}
	config := Config{Argv: argv, File: argv[0], Versions: []int{sdk.ContractVersion}, Logger: logger}
	if spec.Path == "" && discovery.Builtin[spec.Name] != nil {
		config.File = programFile(argv[0])
	}
	if spec.SHA256 != "" {
		if err := checkDigest(config.File, spec.SHA256); err != nil {
			return Config{}, fmt.Errorf("sha256: %w", err)
		}
	}
	for name, value := range spec.Env {
		config.Env = append(config.Env, name+"="+value)
	}
	return config, nil
}

func commandLine(spec sdk.Spec, discovery sdk.Discovery) ([]string, error) {
	argv := discovery.Builtin[spec.Name]
	switch {
	case spec.Path != "":
		path, err := executable(string(spec.Path))
		if err != nil {
			return nil, fmt.Errorf("path: %w", err)
		}
		argv = []string{path}
	case spec.Name == "":
		return nil, errors.New("give it a name or a path")
	case argv == nil:
		installed := Installed(discovery)
		if argv = installed[spec.Name]; argv == nil {
			argv = installed[strings.ToLower(spec.Name)]
		}
		if argv == nil {
			return nil, fmt.Errorf("not found; use one of [%s], put %q in a plugin directory or on PATH, or give its path",
				strings.Join(slices.Sorted(maps.Keys(installed)), ", "), ExecutablePrefix+spec.Name)
		}
	}
	return slices.Concat(argv, spec.Args), nil
}

// An installer writes such a script for each program of a Python package. It names the code, and has none of it.
var (
	pythonLauncher    = regexp.MustCompile(`(?s)^#!.*\bsys\.argv\[0\] *= `)
	pythonInterpreter = regexp.MustCompile(`^python[\d.]*$`)
)

// Digest returns the SHA-256 of a program, if that covers a connector's code.
func Digest(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	const longestLauncher = 4 << 10
	program := bufio.NewReaderSize(file, longestLauncher)
	head, _ := program.Peek(longestLauncher)
	if len(head) < longestLauncher && pythonLauncher.Match(head) || pythonInterpreter.MatchString(filepath.Base(path)) {
		return "", fmt.Errorf("%s only starts the connector's Python code, so its digest would not cover that; "+
			"pack the code into one file with `python -m zipapp` and pin that, or remove sha256 and pin the wheel with pip's --require-hashes", path)
	}
	h := sha256.New()
	if _, err := io.Copy(h, program); err != nil {
		return "", err
	}
	return hex.EncodeToString(h.Sum(nil)), nil
}

func checkDigest(path, want string) error {
	got, err := Digest(path)
	if err == nil && !strings.EqualFold(got, want) {
		err = fmt.Errorf("%s has the digest %s, not %s; reinstall it, or pin the new digest if you trust it", path, got, want)
	}
	return err
}

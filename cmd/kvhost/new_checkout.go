package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/mod/modfile"
)

const modulePath = "github.com/kvhost/kvhost"

// checkout is a copy of our source. The module is not published, so a connector
// can depend on it only through one.
type checkout struct {
	dir    string
	module *modfile.File
	sums   []byte
}

// findCheckout returns the checkout around path, or if that is empty, around the
// working directory, this program or its source.
func findCheckout(path string) (checkout, error) {
	if path != "" {
		if _, err := os.Stat(path); err != nil {
			return checkout{}, fmt.Errorf("--sdk: %w", err)
		}
		if c, ok := checkoutAround(path); ok {
			return c, nil
		}
		return checkout{}, fmt.Errorf("--sdk: %q is not a checkout of kvhost; name the directory that holds its go.mod", path)
	}
	program, _ := os.Executable()
	_, source, _, _ := runtime.Caller(0)
	for _, path := range []string{".", program, source} {
		if c, ok := checkoutAround(path); ok {
			return c, nil
		}
	}
	return checkout{}, errors.New("a connector takes the SDK from a checkout of kvhost; name one with --sdk DIR")
}

func checkoutAround(path string) (checkout, bool) {
	for dir, _ := filepath.Abs(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		text, _ := os.ReadFile(filepath.Join(dir, "go.mod"))
		if modfile.ModulePath(text) != modulePath {
			continue
		}
		module, parseErr := modfile.Parse("go.mod", text, nil)
		sums, readErr := os.ReadFile(filepath.Join(dir, "go.sum"))
		return checkout{dir, module, sums}, parseErr == nil && readErr == nil && module.Go != nil
	}
	return checkout{}, false
}

// dependentModule returns a go.mod that uses the checkout. It repeats the
// checkout's requirements, so that it builds as it is, without `go mod tidy`.
func (c checkout) dependentModule(name string) ([]byte, error) {
	text := fmt.Appendf(nil, "module %s\n\ngo %s\n\nrequire %s v0.0.0\n\nreplace %[3]s => %s\n\nrequire (\n",
		name, c.module.Go.Version, modulePath, modfile.AutoQuote(c.dir))
	for _, required := range c.module.Require {
		text = fmt.Appendf(text, "%s %s // indirect\n", required.Mod.Path, required.Mod.Version)
	}
	module, err := modfile.Parse("go.mod", append(text, ")\n"...), nil)
	if err != nil {
		return nil, err
	}
	module.SortBlocks()
	return module.Format()
}

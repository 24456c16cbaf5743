package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
)

const modulePath = "github.com/kvhost/kvhost"

// checkout is a copy of our source, or of the SDKs alone. They are not published,
// so a connector can depend on them only through one.
type checkout struct {
	dir    string
	module *modfile.File
	sums   []byte
}

// findCheckout returns the checkout around path, or if that is empty, around the
// working directory, this program or its source. Failing those, it unpacks one.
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
	dir, err := unpackSDK()
	if err != nil {
		return checkout{}, fmt.Errorf("unpacking the SDK: %w; set XDG_DATA_HOME to a writable directory, or name a checkout with --sdk", err)
	}
	if c, ok := checkoutAround(dir); ok {
		return c, nil
	}
	return checkout{}, fmt.Errorf("the SDK in %s is damaged; remove that directory", dir)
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
// checkout's requirements, so that it builds even if it cannot be tidied.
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

// tidyModule may download what the module cache lacks.
func tidyModule(ctx context.Context, dir string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	tidy := exec.CommandContext(ctx, "go", "mod", "tidy")
	tidy.Dir = dir
	tidy.WaitDelay = time.Second
	if output, err := tidy.CombinedOutput(); err != nil {
		text := strings.TrimSpace(string(output))
		return fmt.Errorf("%w %s", err, text[strings.LastIndex(text, "\n")+1:])
	}
	return nil
}

func (c checkout) pythonSDK() (string, error) {
	dir := filepath.Join(c.dir, "sdk", "python", "kvhost_sdk")
	if _, err := os.Stat(dir); err != nil {
		return "", fmt.Errorf("%s has no Python SDK; name a later checkout with --sdk", c.dir)
	}
	return dir, nil
}

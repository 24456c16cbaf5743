package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kvhost/kvhost"
)

// unpackSDK writes this program's copy of the SDKs to the user's data directory.
// Each version has a directory of its own, so an upgrade leaves projects as they are.
func unpackSDK() (string, error) {
	data := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(data) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		data = filepath.Join(home, ".local", "share")
	}
	dir := filepath.Join(data, "kvhost", fmt.Sprintf("sdk-%.6x", digestOf(kvhost.SDKSource)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	if err := os.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := os.CopyFS(partial, kvhost.SDKSource); err != nil {
		return "", err
	}
	// Another run may have got there first.
	if err := os.Rename(partial, dir); err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
}

// digestOf takes an embedded tree, which cannot fail to be read.
func digestOf(tree fs.FS) []byte {
	digest := sha256.New()
	_ = fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, _ error) error {
		text, _ := fs.ReadFile(tree, path)
		fmt.Fprintf(digest, "%q %d %s", path, len(text), text)
		return nil
	})
	return digest.Sum(nil)
}

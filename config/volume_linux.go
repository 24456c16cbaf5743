package config

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk"
)

// volumeSize returns the size of the file system that holds path, or will once it is made.
func volumeSize(path string) sdk.Size {
	var stat unix.Statfs_t
	for unix.Statfs(path, &stat) != nil && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return sdk.Size(stat.Blocks) * sdk.Size(stat.Frsize)
}

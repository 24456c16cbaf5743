//go:build llama

package main

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
	"regexp"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// builtFor is the SHA-256 of the library whose header this was compiled against; the
// Makefile sets it. llama.cpp changes its structs without changing its soname.
var builtFor string

// blockFormat is to change with the layout of KV in the pools.
const blockFormat = 1

// identify checks the library, and names all that the KV's bytes depend on. Threads
// and devices change only their rounding.
func identify(load protocol.Load) (string, error) {
	library, weights := sha256.New(), xxh3.New()
	if err := hashFiles(library, libraryPath()); err != nil {
		return "", err
	}
	if fmt.Sprintf("%x", library.Sum(nil)) != builtFor {
		return "", fmt.Errorf("kvhost-llama was not built against %s as it is now; run `make llama` again", libraryPath())
	}
	if err := hashFiles(weights, shards(load.Path)...); err != nil {
		return "", err
	}
	return fmt.Sprintf("format %d, llama.cpp %s, weights %x, kv %s", blockFormat, builtFor, weights.Sum128().Bytes(), load.KVType), nil
}

var firstShard = regexp.MustCompile(`^(.*)-00001-of-(\d{5})\.gguf$`)

// shards returns the files that llama.cpp loads when it is given one.
func shards(path string) (paths []string) {
	match := firstShard.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(match[2])
	for n := range max(count, 1) {
		paths = append(paths, fmt.Sprintf("%s-%05d-of-%s.gguf", match[1], n+1, match[2]))
	}
	return paths
}

func hashFiles(h hash.Hash, paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(h, file)
		if _ = file.Close(); err != nil {
			return err
		}
	}
	return nil
}

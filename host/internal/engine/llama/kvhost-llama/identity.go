//go:build llama

package main

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// builtFor is the SHA-256 of the library whose header this was compiled against; the
// Makefile sets it. llama.cpp changes its structs without changing its soname.
var builtFor string

// blockFormat is to change with the layout of KV in the pools.
const blockFormat = 1

func openLibrary() (*mappedFiles, error) {
	library, err := openMapped(sha256.New, libraryPath())
	if err == nil && library.digest != builtFor {
		err = fmt.Errorf("kvhost-llama was not built against %s as it is now; run `make llama` again", libraryPath())
	}
	return library, err
}

func openWeights(path string) (*mappedFiles, error) {
	return openMapped(func() hash.Hash { return xxh128{xxh3.New()} }, shards(path)...)
}

// xxh128 sums to all 128 bits, where its Hasher gives 64.
type xxh128 struct{ *xxh3.Hasher }

func (h xxh128) Sum(b []byte) []byte {
	sum := h.Sum128().Bytes()
	return append(b, sum[:]...)
}

// identify names all that the KV's bytes depend on, given the probe's sample of them.
//
// libllama builds the graph and lays out the cache, so it and whatever steers it count.
// ggml only evaluates that graph, so its back ends, variables and threads change no
// more than rounding. A part is added only where it applies, which keeps other keys stable.
func identify(m *model, load protocol.Load, weights string, sample []byte) (string, error) {
	parts := []string{fmt.Sprintf("format %d, llama.cpp %s, weights %s, kv %s", blockFormat, builtFor, weights, load.KVType)}
	rotation, err := describeRotation(m, load, sample)
	if err != nil {
		return "", err
	}
	variables, err := unknownVariables()
	if err != nil {
		return "", err
	}
	return strings.Join(slices.Concat(parts, rotation, variables), ", "), nil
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

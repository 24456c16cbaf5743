//go:build llama

package main

// #include <stdlib.h>
import "C"

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// rotationVariable stops llama.cpp from rotating K and V before it quantizes them. It
// is read for each new context.
const rotationVariable = "LLAMA_ATTN_ROT_DISABLE"

// harmlessVariables change only libllama's log or speed.
var harmlessVariables = []string{
	"LLAMA_BATCH_DEBUG", "LLAMA_GRAPH_INPUT_DEBUG", "LLAMA_GRAPH_RESULT_DEBUG", "LLAMA_GRAPH_REUSE_DISABLE", "LLAMA_KV_CACHE_DEBUG", "LLAMA_TRACE",
}

// describeRotation says whether the KV is rotated, or nothing if rotationVariable makes no
// difference to it. That depends on the model, the KV's type and the build, so the
// probe is repeated with the variable the other way.
//
// Both ways are named, since keys that name neither have been stored for both.
func describeRotation(m *model, load protocol.Load, sample []byte) ([]string, error) {
	value := os.Getenv(rotationVariable)
	description, opposite := "rotated", "1"
	if atoi(value) != 0 {
		description, opposite = "not rotated", "0"
	}
	if err := os.Setenv(rotationVariable, opposite); err != nil {
		return nil, err
	}
	defer os.Setenv(rotationVariable, value) //nolint:errcheck // It has just been set.
	other, err := probe(m, load)
	if err != nil || bytes.Equal(other.sample, sample) {
		return nil, err
	}
	return []string{description}, nil
}

// atoi reads a number as llama.cpp does: "1x" is 1, and "true" is 0.
func atoi(text string) int {
	copied := C.CString(text)
	defer C.free(unsafe.Pointer(copied))
	return int(C.atoi(copied))
}

// unknownVariables returns the settings in the environment that libllama may read, and
// whose effect is not known here, as when a later build adds one. The library must
// hold a name to read it, which leaves out those of llama-server, such as LLAMA_API_KEY.
func unknownVariables() (settings []string, err error) {
	library, err := os.ReadFile(libraryPath())
	if err != nil {
		return nil, err
	}
	for _, setting := range os.Environ() {
		name, value, _ := strings.Cut(setting, "=")
		known := name == rotationVariable || slices.Contains(harmlessVariables, name)
		if strings.HasPrefix(name, "LLAMA_") && !known && bytes.Contains(library, []byte(name+"\x00")) {
			settings = append(settings, fmt.Sprintf("%s=%q", name, value))
		}
	}
	slices.Sort(settings)
	return settings, nil
}

//go:build llama

package main

/*
#include <stdio.h>
#include <stdlib.h>
#include <gguf.h>
#include <llama.h>

// A list of one override, which an empty key ends.
static struct llama_model_kv_override *override_number(const char *key, int64_t value) {
	struct llama_model_kv_override *list = calloc(2, sizeof *list);
	list->tag = LLAMA_KV_OVERRIDE_TYPE_INT;
	list->val_i64 = value;
	snprintf(list->key, sizeof list->key, "%s", key);
	return list;
}
*/
import "C"

import (
	"fmt"
	"math"
	"strconv"
	"unsafe"

	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// shortContext is [protocol.Model.ShortContext].
func (m *model) shortContext(path string) (int, error) {
	for _, shard := range shards(path) {
		found, err := hasTensor(shard, "rope_factors_long.weight")
		if err != nil {
			return 0, err
		}
		if found {
			return m.originalContext(), nil
		}
	}
	return 0, nil
}

func (m *model) originalContextKey() string {
	return m.metadata("general.architecture") + ".rope.scaling.original_context_length"
}

// originalContext is what the model was trained on before its context was extended.
func (m *model) originalContext() int {
	tokens, err := strconv.Atoi(m.metadata(m.originalContextKey()))
	if err != nil || tokens == 0 {
		return m.trainedContext()
	}
	return tokens
}

// reloadWith makes a LongRoPE model use one set of factors in a context of any size.
//
// llama.cpp takes the long ones if the context has more cells than the model's original
// context. Our context is the whole pool, not one request, so the original context is
// overridden, which only a load can do. YaRN, its other reader, is told the true one.
func (m *model) reloadWith(factors protocol.RopeFactors, load protocol.Load) error {
	threshold := 1
	if factors == protocol.ShortFactors {
		threshold = math.MaxInt32
	}
	key := C.CString(m.originalContextKey())
	defer C.free(unsafe.Pointer(key))
	original := m.originalContext()

	C.llama_model_free(m.c)
	// The model keeps a pointer to the list.
	reloaded, err := loadModel(load, C.override_number(key, C.int64_t(threshold)))
	if err != nil {
		return err
	}
	*m = *reloaded
	m.yarnContext = original
	return nil
}

func hasTensor(path, name string) (bool, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	file := C.gguf_init_from_file(cPath, C.struct_gguf_init_params{no_alloc: true})
	if file == nil {
		return false, fmt.Errorf("cannot list the tensors in %s", path)
	}
	defer C.gguf_free(file)
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	return C.gguf_find_tensor(file, cName) >= 0, nil
}

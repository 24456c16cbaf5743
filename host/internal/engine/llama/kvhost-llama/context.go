//go:build llama

package main

// #include <llama.h>
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

var kvTypes = map[string]C.enum_ggml_type{
	"f16": C.GGML_TYPE_F16, "bf16": C.GGML_TYPE_BF16, "f32": C.GGML_TYPE_F32, "q8_0": C.GGML_TYPE_Q8_0, "q4_0": C.GGML_TYPE_Q4_0,
}

// context binds llama_context: the cells, and a batch to compute in them.
type context struct {
	c           *C.struct_llama_context
	memory      C.llama_memory_t
	batch       C.struct_llama_batch
	batchTokens int
	vocabulary  int
}

// part selects what of a sequence is saved or restored.
type part C.llama_state_seq_flags

const (
	everything part = C.LLAMA_STATE_SEQ_FLAGS_NONE
	// windowOrState is, in a model with neither, everything or nothing, depending on the build.
	windowOrState part = C.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
)

func newContext(m *model, load protocol.Load, cells, sequences, batchTokens int) (*context, error) {
	batchTokens = max(batchTokens, sequences)
	params := C.llama_context_default_params()
	params.n_ctx, params.n_seq_max = C.uint32_t(max(cells, batchTokens)), C.uint32_t(sequences)
	// In one pass, since a second could overwrite a window's cells before they are saved.
	params.n_batch, params.n_ubatch = C.uint32_t(batchTokens), C.uint32_t(batchTokens)
	params.n_threads, params.n_threads_batch = C.int32_t(load.Threads), C.int32_t(load.Threads)
	params.type_k, params.type_v = kvTypes[load.KVType], kvTypes[load.KVType]
	// Ranges can be copied only in a unified cache, and without flash attention a
	// token's values are not in one row.
	params.kv_unified, params.flash_attn_type = true, C.LLAMA_FLASH_ATTN_TYPE_ENABLED
	params.swa_full, params.no_perf = false, true
	params.yarn_orig_ctx = C.uint32_t(m.yarnContext)
	c := C.llama_init_from_model(m.c, params)
	if c == nil {
		return nil, fmt.Errorf("llama.cpp cannot make a cache of %d tokens as %s; lower cache.blocks or llama.gpu_layers, or change llama.kv_type", cells, load.KVType)
	}
	if C.llama_get_memory(c) == nil {
		return nil, errNotCausal
	}
	return &context{c, C.llama_get_memory(c), C.llama_batch_init(C.int32_t(batchTokens), 0, 1), batchTokens, m.vocabularySize()}, nil
}

func (c *context) free() {
	C.llama_batch_free(c.batch)
	C.llama_free(c.c)
}

// decode computes the works, and returns the logits of those that sample. They are
// valid until the next call.
func (c *context) decode(works []protocol.Work) ([][]float32, error) {
	size := c.batchTokens
	tokens, positions, wanted := unsafe.Slice(c.batch.token, size), unsafe.Slice(c.batch.pos, size), unsafe.Slice(c.batch.logits, size)
	counts, sequences := unsafe.Slice(c.batch.n_seq_id, size), unsafe.Slice(c.batch.seq_id, size)
	n := 0
	for _, w := range works {
		for i, token := range w.Tokens {
			tokens[n], positions[n], wanted[n] = C.llama_token(token), C.llama_pos(w.From+i), 0
			counts[n], *sequences[n] = 1, C.llama_seq_id(w.Slot)
			n++
		}
		if w.Samples {
			wanted[n-1] = 1
		}
	}
	c.batch.n_tokens = C.int32_t(n)
	if status := C.llama_decode(c.c, c.batch); status != 0 {
		return nil, fmt.Errorf("llama_decode returned %d", status)
	}
	logits, end := make([][]float32, len(works)), 0
	for i, w := range works {
		if end += len(w.Tokens); w.Samples {
			logits[i] = unsafe.Slice((*float32)(C.llama_get_logits_ith(c.c, C.int32_t(end-1))), c.vocabulary)
		}
	}
	return logits, nil
}

func (c *context) empty(seq int) { C.llama_memory_seq_rm(c.memory, C.llama_seq_id(seq), -1, -1) }

// share lets a sequence see another's positions [from, to). It also gives it the other's
// recurrent state, whatever the range.
func (c *context) share(source, target, from, to int) {
	C.llama_memory_seq_cp(c.memory, C.llama_seq_id(source), C.llama_seq_id(target), C.llama_pos(from), C.llama_pos(to))
}

// length returns the position after a sequence's last.
func (c *context) length(seq int) int {
	return int(C.llama_memory_seq_pos_max(c.memory, C.llama_seq_id(seq))) + 1
}

// save returns a sequence's bytes, in buffer if that is large enough.
func (c *context) save(buffer []byte, seq int, what part) []byte {
	id, flags := C.llama_seq_id(seq), C.llama_state_seq_flags(what)
	size := C.llama_state_seq_get_size_ext(c.c, id, flags)
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	return buffer[:C.llama_state_seq_get_data_ext(c.c, (*C.uint8_t)(unsafe.SliceData(buffer)), size, id, flags)]
}

// restore replaces each cache of a sequence for which saved has cells or a state.
func (c *context) restore(saved []byte, seq int, what part) error {
	size := C.size_t(len(saved))
	if C.llama_state_seq_set_data_ext(c.c, (*C.uint8_t)(&saved[0]), size, C.llama_seq_id(seq), C.llama_state_seq_flags(what)) != size {
		return errors.New("llama.cpp refused the KV of a cache hit")
	}
	return nil
}

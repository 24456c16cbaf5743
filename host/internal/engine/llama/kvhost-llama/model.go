//go:build llama

package main

/*
#cgo CFLAGS: -D_GNU_SOURCE
#cgo LDFLAGS: -lllama -lggml -lggml-base -ldl
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <llama.h>

static const char *library_path(void) {
	Dl_info info;
	return dladdr(dlsym(RTLD_NEXT, "llama_decode"), &info) ? info.dli_fname : "";
}

static void log_line(enum ggml_log_level level, const char *text, void *chatter) {
	if (level == GGML_LOG_LEVEL_DEBUG || level == GGML_LOG_LEVEL_CONT) return;
	for (size_t length; *text; text += length + (text[length] == '\n')) {
		length = strcspn(text, "\n");
		fprintf(stderr, "%s%.*s\n", level == GGML_LOG_LEVEL_ERROR ? "" : (char *)chatter, (int)length, text);
	}
}

static void start_library(char *chatter, const char *directory) {
	llama_log_set(log_line, chatter);
	// Some builds link their backends. The others would also search the working directory.
	if (ggml_backend_reg_count() == 0) ggml_backend_load_all_from_path(directory);
	llama_backend_init();
}
*/
import "C"

import (
	"errors"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
)

// model binds llama_model and its vocabulary.
type model struct {
	c     *C.struct_llama_model
	vocab *C.struct_llama_vocab
	// yarnContext is the file's original context if that was overridden, or else 0.
	yarnContext int
}

func libraryPath() string { return C.GoString(C.library_path()) }

// convertsInSoftware tells whether this is a build for x86 that does not use F16C.
func convertsInSoftware() bool {
	features := C.GoString(C.llama_print_system_info())
	return strings.Contains(features, "SSE3 = 1") && !strings.Contains(features, "F16C = 1")
}

func startLibrary() {
	C.start_library(C.CString(protocol.ChatterPrefix), C.CString(filepath.Dir(libraryPath())))
}

// loadModel takes a list of metadata to override, or nil.
func loadModel(load protocol.Load, overrides *C.struct_llama_model_kv_override) (*model, error) {
	params := C.llama_model_default_params()
	params.kv_overrides = overrides
	params.n_gpu_layers = C.int32_t(load.GPULayers)
	loaded := C.llama_model_load_from_file(C.CString(load.Path), params)
	switch {
	case loaded == nil:
		return nil, errors.New("llama.cpp cannot load it; the file may be cut short, or of an architecture that needs a newer llama.cpp")
	case bool(C.llama_model_has_encoder(loaded) || C.llama_model_is_diffusion(loaded)):
		return nil, errNotCausal
	}
	return &model{c: loaded, vocab: C.llama_model_get_vocab(loaded)}, nil
}

var errNotCausal = errors.New("it does not generate text token by token; use a decoder-only language model")

func (m *model) trainedContext() int   { return int(C.llama_model_n_ctx_train(m.c)) }
func (m *model) window() int           { return int(C.llama_model_n_swa(m.c)) }
func (m *model) parameters() int       { return int(C.llama_model_n_params(m.c)) }
func (m *model) layers() int           { return int(C.llama_model_n_layer(m.c)) }
func (m *model) width() int            { return int(C.llama_model_n_embd(m.c)) }
func (m *model) onlyRecurrent() bool   { return bool(C.llama_model_is_recurrent(m.c)) }
func (m *model) partlyRecurrent() bool { return bool(C.llama_model_is_hybrid(m.c)) }
func (m *model) vocabularySize() int   { return int(C.llama_vocab_n_tokens(m.vocab)) }
func (m *model) addsBOS() bool         { return bool(C.llama_vocab_get_add_bos(m.vocab)) }
func (m *model) addsEOS() bool         { return bool(C.llama_vocab_get_add_eos(m.vocab)) }

// chatTemplate returns the template of a name, or without one the default; nothing if there is none.
func (m *model) chatTemplate(name string) string {
	var key *C.char
	if name != "" {
		key = C.CString(name)
		defer C.free(unsafe.Pointer(key))
	}
	return C.GoString(C.llama_model_chat_template(m.c, key))
}

// metadata returns a short value, or nothing if there is none.
func (m *model) metadata(key string) string {
	var value [256]C.char
	name := C.CString(key)
	defer C.free(unsafe.Pointer(name))
	C.llama_model_meta_val_str(m.c, name, &value[0], C.size_t(len(value)))
	return C.GoString(&value[0])
}

func (m *model) hasExperts() bool {
	experts := m.metadata(m.metadata("general.architecture") + ".expert_count")
	return experts != "" && experts != "0"
}

func (m *model) ends(token int) bool {
	return bool(C.llama_vocab_is_eog(m.vocab, C.llama_token(token)))
}

func (m *model) endTokens() (tokens []kv.Token) {
	for token := range m.vocabularySize() {
		if m.ends(token) {
			tokens = append(tokens, kv.Token(token))
		}
	}
	return tokens
}

// isControl and isUserDefined tell the special tokens, which are found in a text
// before the rest of it is tokenized.
func (m *model) isControl(token int) bool {
	return C.llama_vocab_get_attr(m.vocab, C.llama_token(token))&(C.LLAMA_TOKEN_ATTR_CONTROL|C.LLAMA_TOKEN_ATTR_UNKNOWN) != 0
}

func (m *model) isUserDefined(token int) bool {
	return C.llama_vocab_get_attr(m.vocab, C.llama_token(token))&C.LLAMA_TOKEN_ATTR_USER_DEFINED != 0
}

// spelling returns the text by which a special token is found.
func (m *model) spelling(token int) string {
	return C.GoString(C.llama_vocab_get_text(m.vocab, C.llama_token(token)))
}

// bounds returns the tokens that start and end a text; -1 if there is none.
func (m *model) bounds() (bos, eos int) {
	return int(C.llama_vocab_bos(m.vocab)), int(C.llama_vocab_eos(m.vocab))
}

// piece returns a token's text, which for a control token is empty unless it is spelled.
func (m *model) piece(token int, spelled bool) string {
	if token < 0 {
		return ""
	}
	text := make([]byte, 64)
	for {
		n := int(C.llama_token_to_piece(m.vocab, C.llama_token(token), (*C.char)(unsafe.Pointer(&text[0])), C.int32_t(len(text)), 0, C.bool(spelled)))
		if n >= 0 {
			return string(text[:n])
		}
		text = make([]byte, -n)
	}
}

// tokenize reads special tokens as such, and adds none.
func (m *model) tokenize(text string) []kv.Token {
	bytes := append([]byte(text), 0)
	tokens := make([]kv.Token, len(text)+4)
	for {
		n := int(C.llama_tokenize(m.vocab, (*C.char)(unsafe.Pointer(&bytes[0])), C.int32_t(len(text)),
			(*C.llama_token)(unsafe.Pointer(&tokens[0])), C.int32_t(len(tokens)), false, true))
		if n >= 0 {
			return tokens[:n]
		}
		tokens = make([]kv.Token, -n)
	}
}

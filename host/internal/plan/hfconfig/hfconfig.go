// Package hfconfig works out a model's cache groups from its Hugging Face config.json.
package hfconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

const (
	maxFileBytes  = 16 << 20
	maxGroupBytes = 1 << 30

	quantizationFile = "hf_quant_config.json"
)

// Model has groups that are summed over the layers and the GPUs, and have no BlockTokens.
type Model struct {
	config.Model
	// KVDtype says which type of KV the sizes are for, and why.
	KVDtype string
}

// Load reads a config.json, or the one in a directory.
func Load(path string, serving Serving) (Model, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "config.json")
	}
	text, err := readFile(path)
	if err != nil {
		return Model{}, fmt.Errorf("%w; give the path of a model's config.json, or of its directory", err)
	}
	if filepath.Base(path) == "config.json" && isAuto(serving.KVDtype) {
		if serving.besideConfig, err = quantizedBeside(path); err != nil {
			return Model{}, err
		}
	}
	model, err := parse(text, serving)
	if err != nil {
		return Model{}, fmt.Errorf("%s: %w", path, err)
	}
	model.Name = cmp.Or(model.Name, path)
	return model, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// quantizedBeside returns the type of KV that older ModelOpt checkpoints ask for in a file of its own, or "".
func quantizedBeside(configPath string) (string, error) {
	path := filepath.Join(filepath.Dir(configPath), quantizationFile)
	text, err := readFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	f, err := decode(text)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	dtype := f.quantizedKV()
	if *f.problem != nil {
		return "", fmt.Errorf("%s: %w", path, *f.problem)
	}
	return dtype, nil
}

func parse(text []byte, serving Serving) (Model, error) {
	switch {
	case bytes.HasPrefix(text, []byte("GGUF")):
		return Model{}, errors.New("is a GGUF file; give the original model's config.json, or --bytes-per-token")
	case len(text) > maxFileBytes:
		return Model{}, fmt.Errorf("is larger than the limit of %v, so it is no config.json", sdk.Size(maxFileBytes))
	}
	top, err := decode(text)
	if err != nil {
		return Model{}, err
	}
	model := config.Model{Name: cmp.Or(top.text("_name_or_path"), top.text("model_type"))}
	f := languageModel(top)
	types := f.storage(top, serving)
	for i, kind := range f.layerKinds() {
		for _, cache := range f.layer(i).caches(i, kind, types) {
			model.Groups = add(model.Groups, cache)
		}
	}
	f.refuseUnsized(model.Groups)
	if len(model.Groups) == 0 {
		f.unsupported("no layer keeps a cache")
	}
	for _, g := range model.Groups {
		if size := g.BytesPerToken + g.StateBytes; size < 1 || size > maxGroupBytes {
			f.unsupported(fmt.Sprintf("its %s layers would keep %d bytes, which cannot be right", g.Kind, size))
		}
	}
	return Model{model, types.kvDtype}, *f.problem
}

// add counts one layer's cache into the group of its kind and window.
func add(groups []config.Group, layer config.Group) []config.Group {
	i := slices.IndexFunc(groups, func(g config.Group) bool { return g.Kind == layer.Kind && g.Window == layer.Window })
	if i < 0 {
		groups = append(groups, layer)
		slices.SortStableFunc(groups, func(a, b config.Group) int { return cmp.Compare(a.Kind, b.Kind) })
		return groups
	}
	groups[i].BytesPerToken += layer.BytesPerToken
	groups[i].StateBytes += layer.StateBytes
	return groups
}

// familyDefaults are what transformers assumes for keys that a file leaves out.
// Multimodal checkpoints leave out every key that has its default.
var familyDefaults = map[string]map[string]any{
	"llama":       {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096},
	"mistral":     {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096, "num_key_value_heads": 8, "sliding_window": 4096},
	"qwen2":       {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096, "use_sliding_window": false},
	"gemma":       {"head_dim": 256},
	"gemma2":      {"head_dim": 256, "sliding_window": 4096, "sliding_window_pattern": 2},
	"gemma3_text": {"num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096, "sliding_window_pattern": 6},
	"cohere2":     {"sliding_window_pattern": 4},
	"gpt_oss":     {"sliding_window_pattern": 2},
	"falcon":      {"multi_query": true},
	"gpt_bigcode": {"multi_query": true},
	"nemotron_h":  {"mamba_ssm_cache_dtype": "float32"},
}

// languageModel finds the decoder's settings, which a multimodal model nests.
func languageModel(f fields) fields {
	for _, key := range []string{"thinker_config", "text_config", "llm_config", "language_config"} {
		if f.has(key) {
			return languageModel(f.object(key))
		}
	}
	for key, value := range familyDefaults[f.text("model_type")] {
		if _, given := f.values[key]; !given {
			f.values[key] = value
		}
	}
	if f.flag("is_encoder_decoder") {
		f.unsupported("an encoder-decoder model has no prefix cache")
	}
	return f
}

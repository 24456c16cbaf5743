package hfconfig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// kind is what a layer keeps, as a set.
type kind int

const (
	nothing kind = 0
	full    kind = 1 << iota
	sliding
	chunked
	state
	convolution
)

var kindsByName = map[string]kind{
	"full_attention": full, "attention": full, "global": full, "indexed_attention": full, "deepseek_sparse_attention": full,
	"sliding_attention": sliding, "chunked_attention": chunked,
	"linear_attention": state, "mamba": state, "conv": convolution, "hybrid": full | state,
	"mlp": nothing, "moe": nothing,
}

// nemotronKinds are the letters of hybrid_override_pattern.
var nemotronKinds = map[rune]kind{'*': full, 'M': state, '-': nothing, 'E': nothing}

const maxLayers = 4096

// layerKinds returns the kind of each layer that has a cache of its own.
func (f fields) layerKinds() []kind {
	kinds := f.listedKinds()
	if kinds == nil {
		layers, rule := f.need("num_hidden_layers", "n_layer", "num_layers", "n_layers"), f.kindRule()
		for i := range min(layers, maxLayers+1) {
			kinds = append(kinds, rule(i))
		}
	}
	if len(kinds) > maxLayers {
		f.unsupported(fmt.Sprintf("it has more than %d layers", maxLayers))
		return nil
	}
	for i := range f.counts("cross_attention_layers") {
		if i < len(kinds) {
			kinds[i] = nothing
		}
	}
	return kinds[:max(len(kinds)-f.count("num_kv_shared_layers"), 0)]
}

// listedKinds returns nil unless the file names the kind of every layer.
func (f fields) listedKinds() (kinds []kind) {
	key := "layer_types"
	if !f.has(key) {
		key = "layers_block_type"
	}
	for _, name := range f.list(key) {
		k, known := kindsByName[normal(fmt.Sprint(name))]
		if !known {
			f.fail(key, "%.40q is a layer whose cache kvhost cannot size; %s", fmt.Sprint(name), giveSizesByHand)
		}
		kinds = append(kinds, k)
	}
	if kinds == nil {
		key = "hybrid_override_pattern"
		for _, letter := range strings.ToUpper(f.text(key)) {
			k, known := nemotronKinds[letter]
			if !known {
				f.fail(key, "%q is a layer whose cache kvhost cannot size; %s", letter, giveSizesByHand)
			}
			kinds = append(kinds, k)
		}
	}
	// A list may go on to the draft layers of speculative decoding.
	if layers := f.count("num_hidden_layers"); kinds != nil && layers > len(kinds) {
		f.fail(key, "lists %d layers, but num_hidden_layers is %d", len(kinds), layers)
	} else if kinds != nil && layers > 0 {
		kinds = kinds[:layers]
	}
	return kinds
}

// kindRule understands the ways in which files without layer_types place their layers.
func (f fields) kindRule() func(layer int) kind {
	fullIf := func(isFull func(int) bool, other kind) func(int) kind {
		return func(i int) kind {
			if isFull(i) {
				return full
			}
			return other
		}
	}
	every := func(n int) func(int) bool { return func(i int) bool { return (i+1)%n == 0 } }
	among := func(set map[int]bool, first int) func(int) bool { return func(i int) bool { return set[i+first] } }
	all := func(k kind) func(int) kind { return func(int) kind { return k } }

	switch windowed := f.count("sliding_window") > 0 && (!f.has("use_sliding_window") || f.flag("use_sliding_window")); {
	case f.has("full_attention_interval"):
		return fullIf(every(f.need("full_attention_interval")), state)
	case f.has("attn_layer_period"):
		period, offset := f.need("attn_layer_period"), f.count("attn_layer_offset")
		return fullIf(func(i int) bool { return i%period == offset }, state)
	case f.has("attn_layer_indices"):
		return fullIf(among(f.counts("attn_layer_indices"), 0), state)
	case f.has("attn_type_list"):
		list := f.list("attn_type_list")
		return fullIf(func(i int) bool { return i < len(list) && f.whole("attn_type_list", list[i]) == 1 }, state)
	case f.has("linear_attn_config"):
		return fullIf(among(f.object("linear_attn_config").counts("full_attn_layers"), 1), state)
	case f.has("full_attn_idxs"):
		return fullIf(among(f.counts("full_attn_idxs"), 0), convolution)
	case f.text("model_type") == "falcon_h1":
		return all(full | state)
	case f.has("state_size") && !f.has("num_attention_heads"):
		return all(state)
	case f.has("mamba_d_state") || f.has("ssm_state_size") || f.has("linear_num_value_heads"):
		f.fail("layer_types", "is missing, so the recurrent layers cannot be told from the others; %s", giveSizesByHand)
	case f.count("attention_chunk_size") > 0:
		return fullIf(every(cmp.Or(f.count("no_rope_layer_interval"), 4)), chunked)
	case windowed && f.has("sliding_window_pattern"):
		return fullIf(every(f.need("sliding_window_pattern")), sliding)
	case windowed:
		return fullIf(func(i int) bool { return i < f.count("max_window_layers") }, sliding)
	}
	return all(full)
}

// layer returns the settings of one layer, where a file gives them their own.
func (f fields) layer(i int) fields {
	overrides, _ := f.values["per_layer_config"].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(overrides)) {
		if n, err := strconv.Atoi(key); err == nil && n == i {
			own := newFields(f.path+"per_layer_config."+key+".", overrides[key], f.problem)
			f.values = maps.Clone(f.values)
			maps.Copy(f.values, own.values)
		}
	}
	return f
}

package hfconfig

import (
	"cmp"
	"strings"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// caches returns what one layer of a kind keeps.
func (f fields) caches(layer int, k kind, types storage) (groups []config.Group) {
	if k&(full|sliding|chunked) != 0 {
		g := config.Group{Kind: sdk.Full, BytesPerToken: f.attentionBytes(layer, k, types)}
		if window := f.window(k); window > 0 {
			g.Kind, g.Window = sdk.SlidingWindow, sdk.Tokens(max(window, 2))
		}
		groups = append(groups, g)
	}
	switch {
	case k&state != 0:
		groups = append(groups, config.Group{Kind: sdk.Recurrent, StateBytes: f.stateBytes(types)})
	case k&convolution != 0:
		groups = append(groups, config.Group{Kind: sdk.Recurrent, StateBytes: product(f.hiddenSize(), f.need("conv_l_cache")-1, types.model)})
	}
	return groups
}

// window returns 0 for a layer that can attend to the model's whole context. A
// layer that attends within fixed chunks needs at most a window of that size.
func (f fields) window(k kind) (window int) {
	switch k {
	case sliding:
		window = f.need("sliding_window")
	case chunked:
		window = f.need("attention_chunk_size")
	}
	if context := f.count("max_position_embeddings"); context > 0 && window >= context {
		return 0
	}
	return window
}

func (f fields) attentionBytes(layer int, k kind, types storage) int {
	if rank := f.count("kv_lora_rank"); rank > 0 {
		// Multi-head latent attention keeps one vector for all heads, on every GPU.
		latent := cmp.Or(types.packedLatent, product(rank+f.count("qk_rope_head_dim"), types.kv))
		return product(latent+f.indexerBytes(layer), types.gpus)
	}
	heads, keySize := f.kvHeads(), f.headSize()
	if k == full {
		keySize = cmp.Or(f.count("global_head_dim"), keySize)
		if f.flag("attention_k_eq_v") {
			heads = cmp.Or(f.count("num_global_key_value_heads"), heads)
		}
	}
	return product(f.replicated(heads, types.gpus), keySize+cmp.Or(f.count("v_head_dim"), keySize), types.kv)
}

// indexerBytes sizes the key of sparse attention's indexer: 8-bit numbers, with a scale
// for every 128. A layer that reuses the choice of an earlier one has none.
func (f fields) indexerBytes(layer int) int {
	var reuses bool
	pattern := f.text("index_topk_pattern")
	listed := f.list("indexer_types")
	switch {
	case pattern != "":
		reuses = layer < len(pattern) && pattern[layer] == 'S'
	case f.has("index_topk_freq"):
		offset := 2
		if f.has("index_skip_topk_offset") {
			offset = f.count("index_skip_topk_offset")
		}
		reuses = max(layer-offset+1, 0)%f.need("index_topk_freq") != 0
	case layer < len(listed):
		reuses = listed[layer] == "shared"
	}
	if reuses {
		return 0
	}
	size := f.count("index_head_dim")
	return size + size/128*4
}

func (f fields) hiddenSize() int { return f.need("hidden_size", "n_embd", "n_embed", "d_model") }

func (f fields) heads() int { return f.need("num_attention_heads", "n_head", "n_heads", "num_heads") }

func (f fields) headSize() int {
	if size := f.count("head_dim", "attention_head_dim", "kv_channels", "hidden_size_per_head"); size > 0 {
		return size
	}
	return f.hiddenSize() / f.heads()
}

func (f fields) kvHeads() int {
	switch {
	case f.flag("multi_query") && !f.flag("new_decoder_architecture"):
		return 1
	case f.has("attn_config") && f.object("attn_config").has("kv_n_heads"):
		return f.object("attn_config").need("kv_n_heads")
	}
	if heads := f.count("num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads", "multi_query_group_num", "num_attention_groups"); heads > 0 {
		return heads
	}
	return f.heads()
}

// stateBytes sizes a recurrent layer: the inputs that its convolution still needs,
// and the state itself.
func (f fields) stateBytes(types storage) int {
	sum := func(channels, kernel, numbers, stateDtype int) int {
		return product(channels, kernel-1, types.model) + product(numbers, cmp.Or(types.state, stateDtype))
	}
	delta := func(heads, size, kernel int) int {
		return sum(product(3, heads, size), kernel, product(heads, size, size), dtypeBytes["float32"])
	}
	switch {
	case f.has("linear_num_value_heads"): // Gated DeltaNet
		keySize := f.need("linear_key_head_dim")
		keys, values := product(f.need("linear_num_key_heads"), keySize), product(f.need("linear_num_value_heads"), f.need("linear_value_head_dim"))
		return sum(2*keys+values, f.need("linear_conv_kernel_dim"), product(values, keySize), types.model)
	case f.has("linear_num_heads"): // Kimi Delta Attention
		return delta(f.need("linear_num_heads"), f.need("linear_head_dim"), f.need("linear_conv_kernel_dim"))
	case f.has("linear_attn_config"):
		c := f.object("linear_attn_config")
		return delta(c.need("num_heads"), c.need("head_dim"), c.need("short_conv_kernel_size"))
	case strings.HasPrefix(f.text("model_type"), "minimax"): // Lightning attention
		return sum(0, 1, product(f.heads(), f.headSize(), f.headSize()), types.model)
	}
	// Mamba. Only its second version has groups, whose B and C are convolved too.
	size := f.need("mamba_d_state", "ssm_state_size", "state_size")
	inner := cmp.Or(f.count("mamba_d_ssm"), product(f.count("mamba_num_heads"), f.count("mamba_head_dim")))
	if inner == 0 {
		inner = product(f.need("mamba_expand", "expand"), f.hiddenSize())
	}
	groups := f.count("mamba_n_groups", "n_groups")
	if groups > 0 {
		groups = f.replicated(groups, types.gpus)
	}
	channels := inner + product(2, groups, size)
	return sum(channels, f.need("mamba_d_conv", "conv_kernel"), product(inner, size), types.model)
}

// product stops short of overflowing, at a size that is then refused.
func product(factors ...int) int {
	n := 1
	for _, factor := range factors {
		n = min(n*min(factor, maxGroupBytes+1), maxGroupBytes+1)
	}
	return n
}

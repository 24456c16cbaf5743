package hfconfig

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// dtypeBytes has the names of PyTorch and of vLLM's --kv-cache-dtype.
var dtypeBytes = map[string]int{
	"float32": 4, "fp32": 4, "float": 4,
	"bfloat16": 2, "bf16": 2, "float16": 2, "fp16": 2, "half": 2,
	"fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "float8_e4m3fn": 1, "float8_e5m2": 1, "int8": 1,
}

func bytesOf(dtype string) int { return dtypeBytes[strings.TrimPrefix(normal(dtype), "torch.")] }

// CheckKVDtype says what is wrong with a kvDtype for [Load], if anything is.
func CheckKVDtype(dtype string) error {
	if dtype == "" || normal(dtype) == "auto" || bytesOf(dtype) > 0 {
		return nil
	}
	return fmt.Errorf("%q is not known; use auto, float32, bfloat16, float16, fp8 or int8, or give --bytes-per-token", dtype)
}

// dtypes are the bytes of one number in each part of a cache. state is 0 if the
// file does not say.
type dtypes struct{ model, kv, state int }

func (f fields) dtypes(top fields, kvDtype string) dtypes {
	read := func(f fields, keys ...string) int {
		for _, key := range keys {
			name := f.text(key)
			if n := bytesOf(name); n > 0 {
				return n
			} else if name != "" && normal(name) != "auto" {
				f.fail(key, "%.40q is not known; write float32, bfloat16 or float16", name)
			}
		}
		return 0
	}
	// Weights of 8 bits still compute in 16.
	model := max(cmp.Or(read(f, "dtype", "torch_dtype"), read(top, "dtype", "torch_dtype")), 2)
	return dtypes{model: model, kv: cmp.Or(bytesOf(kvDtype), model), state: read(f, "mamba_ssm_dtype", "mamba_ssm_cache_dtype")}
}

// caches returns what one layer of a kind keeps.
func (f fields) caches(k kind, types dtypes) (groups []config.Group) {
	if k&(full|sliding|chunked) != 0 {
		g := config.Group{Kind: sdk.Full, BytesPerToken: f.attentionBytes(k, types)}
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

func (f fields) attentionBytes(k kind, types dtypes) int {
	if latent := f.count("kv_lora_rank"); latent > 0 {
		// Multi-head latent attention keeps one vector for all heads. A sparse
		// attention's indexer adds a key of 8-bit numbers, with a scale for every 128.
		index := f.count("index_head_dim")
		return product(latent+f.count("qk_rope_head_dim"), types.kv) + index + index/128*4
	}
	heads, keySize := f.kvHeads(), f.headSize()
	if k == full {
		keySize = cmp.Or(f.count("global_head_dim"), keySize)
		if f.flag("attention_k_eq_v") {
			heads = cmp.Or(f.count("num_global_key_value_heads"), heads)
		}
	}
	return product(heads, keySize+cmp.Or(f.count("v_head_dim"), keySize), types.kv)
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
func (f fields) stateBytes(types dtypes) int {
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
	channels := inner + product(2, f.count("mamba_n_groups", "n_groups"), size)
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

package hfconfig

import (
	"cmp"
	"fmt"
	"strings"
)

// Serving is how a model is run, in the terms of vLLM's flags.
type Serving struct {
	// KVDtype, unless it is empty or "auto", is the type of attention's cache instead
	// of the checkpoint's own.
	KVDtype string
	// TensorParallelSize is how many GPUs share each layer; 0 stands for 1.
	TensorParallelSize int

	// besideConfig is the type that the quantizationFile asks for.
	besideConfig string
}

// dtypeBytes has the names of PyTorch and of vLLM's --kv-cache-dtype.
var dtypeBytes = map[string]int{
	"float32": 4, "fp32": 4, "float": 4,
	"bfloat16": 2, "bf16": 2, "float16": 2, "fp16": 2, "half": 2,
	"fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "float8_e4m3fn": 1, "float8_e5m2": 1, "int8": 1,
}

// packedLatentBytes are DeepSeek's layouts of one token of latent attention. They hold
// scales, and keep the rotary part in a wider type.
var packedLatentBytes = map[string]int{"fp8_ds_mla": 656, "nvfp4_ds_mla": 352}

// The only latent that those layouts hold.
const packedRank, packedRotary = 512, 64

func bytesOf(dtype string) int { return dtypeBytes[strings.TrimPrefix(normal(dtype), "torch.")] }

func isAuto(dtype string) bool { return dtype == "" || normal(dtype) == "auto" }

// CheckKVDtype says what is wrong with a [Serving.KVDtype], if anything is.
func CheckKVDtype(dtype string) error {
	if isAuto(dtype) || bytesOf(dtype) > 0 || packedLatentBytes[normal(dtype)] > 0 {
		return nil
	}
	return fmt.Errorf("%q is not known; use auto, float32, bfloat16, float16, fp8, int8, fp8_ds_mla or nvfp4_ds_mla, or give --bytes-per-token", dtype)
}

// storage is how a server lays out a model's cache.
type storage struct {
	// These are the bytes of one number in each part. state is 0 if the file does not say.
	model, kv, state int
	// packedLatent, if not 0, is the bytes of one token's latent in one layer.
	packedLatent int
	gpus         int
	// kvDtype names the type of attention's cache, and the reason for it.
	kvDtype string
}

func (f fields) storage(top fields, serving Serving) storage {
	// vLLM computes in 16 bits, whether the weights have 8 or 32. They are read only
	// to refuse a type that it may treat otherwise.
	f.dtype("dtype", "torch_dtype")
	top.dtype("dtype", "torch_dtype")
	s := storage{model: 2, state: f.dtype("mamba_ssm_dtype", "mamba_ssm_cache_dtype"), gpus: max(serving.TensorParallelSize, 1)}
	kvDtype, reason := f.chooseKVDtype(top, serving)
	// The usual kernels of sparse latent attention have no other 8-bit layout.
	if bytesOf(kvDtype) == 1 && f.has("index_topk") && f.hasPackableLatent() {
		kvDtype = "fp8_ds_mla"
	}
	s.kvDtype = kvDtype + ", " + reason
	s.kv = cmp.Or(bytesOf(kvDtype), s.model)
	s.packedLatent = packedLatentBytes[kvDtype]
	if s.packedLatent > 0 && !f.hasPackableLatent() {
		f.fail("", "%s is only for latent attention with DeepSeek's sizes; use fp8", kvDtype)
	}
	return s
}

// chooseKVDtype follows vLLM's order.
func (f fields) chooseKVDtype(top fields, serving Serving) (dtype, reason string) {
	if !isAuto(serving.KVDtype) {
		return normal(serving.KVDtype), "from --kv-cache-dtype"
	}
	if dtype := cmp.Or(top.quantizedKV(), f.quantizedKV()); dtype != "" {
		return dtype, "since the checkpoint's quantization_config asks for it"
	}
	if serving.besideConfig != "" && !top.has("quantization_config") {
		return serving.besideConfig, "since the checkpoint's " + quantizationFile + " asks for it"
	}
	return "16 bits", "since the checkpoint asks for no other; if you serve it with --kv-cache-dtype, give that here too"
}

func (f fields) hasPackableLatent() bool {
	return f.count("kv_lora_rank") == packedRank && f.count("qk_rope_head_dim") == packedRotary
}

// dtype returns the bytes of the first type that one of the keys names, or 0.
func (f fields) dtype(keys ...string) int {
	for _, key := range keys {
		name := f.text(key)
		if isAuto(name) {
			continue
		}
		if bytesOf(name) == 0 {
			f.fail(key, "%.40q is not known; write float32, bfloat16 or float16", name)
		}
		return bytesOf(name)
	}
	return 0
}

// quantizedKV returns the type that a quantized checkpoint asks for its cache, or "".
func (f fields) quantizedKV() string {
	const cannotSize = "asks for a cache that kvhost cannot size; give --kv-cache-dtype or --bytes-per-token"
	for _, key := range []string{"quantization_config", "compression_config", "quantization"} {
		if _, ok := f.values[key].(map[string]any); ok {
			if dtype := f.object(key).quantizedKV(); dtype != "" {
				return dtype
			}
		}
	}
	for _, key := range []string{"kv_cache_scheme", "kv_cache_quant_algo"} {
		_, isObject := f.values[key].(map[string]any)
		switch {
		case !f.has(key):
		case isObject && f.object(key).count("num_bits") == 8, normal(f.text(key)) == "fp8":
			return "fp8"
		default:
			f.fail(key, cannotSize)
		}
	}
	return ""
}

// replicated returns how many heads all the GPUs hold between them. Each has whole
// heads, so with fewer heads than GPUs there are copies.
func (f fields) replicated(heads, gpus int) int {
	if heads%gpus != 0 && gpus%heads != 0 {
		f.fail("", "its %d KV heads cannot be spread over %d GPUs; change --tensor-parallel-size", heads, gpus)
	}
	return max(heads, gpus)
}

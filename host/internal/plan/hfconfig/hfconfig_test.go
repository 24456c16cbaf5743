package hfconfig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

const llama = `{
  "model_type": "llama", "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
  "hidden_size": 4096, "torch_dtype": "bfloat16"
}`

// small has 4 layers of 64 bytes a token, and takes more keys.
func small(keys string) string {
	return `{"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 32, ` + keys + `}`
}

func fullGroup(bytes int) config.Group { return config.Group{Kind: sdk.Full, BytesPerToken: bytes} }

func windowGroup(window sdk.Tokens, bytes int) config.Group {
	return config.Group{Kind: sdk.SlidingWindow, Window: window, BytesPerToken: bytes}
}

func stateGroup(bytes int) config.Group { return config.Group{Kind: sdk.Recurrent, StateBytes: bytes} }

type groups = []config.Group

const deltaNet = `"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 16, "linear_conv_kernel_dim": 4`

const (
	sparse    = `"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128, "index_topk": 2048`
	quantized = `"quantization_config": {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}`
)

var models = map[string]struct {
	text, kvDtype string
	want          groups
}{
	"grouped queries": {llama, "auto", groups{fullGroup(128 << 10)}},
	"8-bit KV":        {llama, "FP8_e4m3", groups{fullGroup(64 << 10)}},
	"float32":         {small(`"dtype": "torch.float32"`), "", groups{fullGroup(256)}},
	"8-bit weights":   {small(`"torch_dtype": "float8_e4m3fn"`), "", groups{fullGroup(256)}},
	"own head size":   {small(`"head_dim": 16`), "", groups{fullGroup(512)}},
	"null head size":  {small(`"head_dim": null, "sliding_window": null`), "", groups{fullGroup(256)}},
	"GPT-2":           {`{"n_layer": 12, "n_head": 12, "n_embd": 768}`, "", groups{fullGroup(36 << 10)}},
	"multi-query":     {small(`"multi_query": true`), "", groups{fullGroup(128)}},
	"DeepSeek-V3": {
		`{"num_hidden_layers": 61, "num_attention_heads": 128, "num_key_value_heads": 128, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128}`,
		"", groups{fullGroup(70272)},
	},
	"sparse indexer":          {small(`"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128`), "", groups{fullGroup(4 * (1152 + 132))}},
	"packed latent":           {small(sparse), "fp8_ds_mla", groups{fullGroup(4 * (656 + 132))}},
	"8-bit sparse latent":     {small(sparse), "fp8", groups{fullGroup(4 * (656 + 132))}},
	"indexers in turns":       {small(sparse + `, "index_topk_freq": 4`), "", groups{fullGroup(4*1152 + 2*132)}},
	"indexers by pattern":     {small(sparse + `, "index_topk_pattern": "FSSS"`), "", groups{fullGroup(4*1152 + 132)}},
	"listed indexers":         {small(sparse + `, "indexer_types": ["full", "full", "shared", "full"]`), "", groups{fullGroup(4*1152 + 3*132)}},
	"quantized KV":            {small(quantized), "", groups{fullGroup(128)}},
	"quantized KV, overruled": {small(quantized), "bfloat16", groups{fullGroup(256)}},
	"quantized weights":       {small(`"quantization_config": {"kv_cache_scheme": null}`), "", groups{fullGroup(256)}},
	"nested":                  {`{"dtype": "float32", "vision_config": {"num_hidden_layers": 9}, "text_config": ` + small(`"a": 1`) + `}`, "", groups{fullGroup(256)}},
	"nested defaults":         {`{"text_config": {"model_type": "llama"}}`, "", groups{fullGroup(512 << 10)}},
	"Gemma 3 4B": {
		`{"text_config": {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}}`,
		"", groups{fullGroup(5 * 4096), windowGroup(1024, 29*4096)},
	},
	"listed windows": {
		small(`"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention"]`),
		"", groups{fullGroup(64), windowGroup(128, 192)},
	},
	"all windows":          {small(`"sliding_window": 128`), "", groups{windowGroup(128, 256)}},
	"windows switched off": {small(`"sliding_window": 128, "use_sliding_window": false`), "", groups{fullGroup(256)}},
	"upper windows":        {small(`"sliding_window": 128, "use_sliding_window": true, "max_window_layers": 3`), "", groups{fullGroup(192), windowGroup(128, 64)}},
	"an endless window":    {small(`"sliding_window": 262144, "max_position_embeddings": 131072`), "", groups{fullGroup(256)}},
	"chunked":              {small(`"attention_chunk_size": 8192`), "", groups{fullGroup(64), windowGroup(8192, 192)}},
	"shared KV":            {small(`"num_kv_shared_layers": 1, "cross_attention_layers": [0]`), "", groups{fullGroup(128)}},
	"a wider layer":        {small(`"per_layer_config": {"03": {"head_dim": 16}}`), "", groups{fullGroup(320)}},
	"Gated DeltaNet": {
		small(`"full_attention_interval": 4, "mamba_ssm_dtype": "float32", ` + deltaNet),
		"fp8", groups{fullGroup(32), stateGroup(3 * ((2*16+64)*3*2 + 64*8*4))},
	},
	"Mamba 2": {
		small(`"hybrid_override_pattern": "M*-E", "mamba_num_heads": 4, "mamba_head_dim": 8, "n_groups": 2, "ssm_state_size": 16, "conv_kernel": 4,
			"time_step_limit": [0.0, Infinity]`),
		"", groups{fullGroup(64), stateGroup((32+2*2*16)*3*2 + 32*16*2)},
	},
	"Jamba": {
		small(`"attn_layer_period": 4, "attn_layer_offset": 2, "mamba_d_state": 16, "mamba_d_conv": 4, "mamba_expand": 2`),
		"", groups{fullGroup(64), stateGroup(3 * 64 * (3 + 16) * 2)},
	},
	"Kimi Linear": {
		small(`"linear_attn_config": {"full_attn_layers": [4], "num_heads": 2, "head_dim": 8, "short_conv_kernel_size": 4}`),
		"", groups{fullGroup(64), stateGroup(3 * (3*16*3*2 + 2*8*8*4))},
	},
	"convolutions": {small(`"full_attn_idxs": [0, 2], "conv_L_cache": 3`), "", groups{fullGroup(128), stateGroup(2 * 32 * 2 * 2)}},
}

func TestModels(t *testing.T) {
	for name, m := range models {
		if got, err := parse([]byte(m.text), Serving{KVDtype: m.kvDtype}); err != nil || !slices.Equal(got.Groups, m.want) {
			t.Errorf("%s: got %+v, %v; want %+v", name, got.Groups, err, m.want)
		}
	}
}

func TestGPUsReplicateHeads(t *testing.T) {
	for gpus, want := range map[int]int{2: 256, 4: 512, 8: 1024} {
		got, err := parse([]byte(small(`"a": 1`)), Serving{TensorParallelSize: gpus})
		if err != nil || !slices.Equal(got.Groups, groups{fullGroup(want)}) {
			t.Errorf("%d GPUs: got %+v, %v", gpus, got.Groups, err)
		}
	}
	if _, err := parse([]byte(llama), Serving{TensorParallelSize: 3}); err == nil {
		t.Error("8 heads were spread over 3 GPUs")
	}
}

func TestPublishedModels(t *testing.T) {
	const dir = "../../../../../shared/models"
	if _, err := os.Stat(dir); err != nil {
		t.Skip("the published files are not in ../shared/models")
	}
	for _, m := range []struct {
		name    string
		serving Serving
		bytes   int // 0 if it is refused
	}{
		{"meta-llama--Meta-Llama-3.1-70B", Serving{TensorParallelSize: 8}, 320 << 10},
		{"Qwen--Qwen3-235B-A22B", Serving{TensorParallelSize: 8}, 376 << 10},
		{"nvidia--MiniMax-M2.5-NVFP4", Serving{}, 124 << 10},
		{"deepseek-ai--DeepSeek-V3.2", Serving{KVDtype: "fp8_ds_mla"}, 48_068},
		{"zai-org--GLM-5.2", Serving{}, 78*1152 + 21*132},
		{"deepseek-ai--DeepSeek-V4-Flash", Serving{}, 0},
	} {
		got, err := Load(filepath.Join(dir, m.name+".json"), m.serving)
		if (err != nil) != (m.bytes == 0) || err == nil && !slices.Equal(got.Groups, groups{fullGroup(m.bytes)}) {
			t.Errorf("%s: got %+v, %v; want %d bytes", m.name, got.Groups, err, m.bytes)
		}
	}
}

func TestSpellingsAgree(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(llama)
	for _, text := range []string{
		"\uFEFF" + strings.ReplaceAll(llama, "\n", "\r\n"), utf16, strings.ToUpper(llama), strings.NewReplacer("32,", "32.0,", "8,", `"8",`).Replace(llama),
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Load(dir, Serving{}); err != nil || !slices.Equal(got.Groups, groups{fullGroup(128 << 10)}) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestWhatCannotBeSizedIsRefused(t *testing.T) {
	for want, text := range map[string]string{
		"line 2: not valid JSON":                        "{\n  oops\n}",
		"is not a JSON object":                          "[1]",
		"is a GGUF file":                                "GGUF\x03",
		"text_config.num_hidden_layers: is missing":     `{"text_config": {}}`,
		`head_dim: "-8" is not a whole number`:          small(`"head_dim": -8`),
		`head_dim: "nan" is not a whole number`:         small(`"head_dim": NaN`),
		`dtype: "int3" is not known`:                    small(`"dtype": "int3"`),
		`layer_types: "quantum" is a layer`:             small(`"layer_types": ["quantum"]`),
		"layer_types: lists 1 layers":                   small(`"layer_types": ["full_attention"]`),
		"layer_types: is missing":                       small(deltaNet),
		"sliding_window: is missing":                    small(`"layer_types": ["mlp", "mlp", "mlp", "sliding_attention"]`),
		"compress_ratios: describes layers":             small(`"compress_ratios": [4]`),
		"swa_head_dim: describes layers":                small(`"swa_head_dim": 192`),
		"index_head_dim: describes layers":              small(`"index_head_dim": 128`),
		"lru_width: describes layers":                   small(`"lru_width": 2560`),
		"total_ut_steps: describes layers":              small(`"total_ut_steps": 4`),
		"quantization_config.kv_cache_quant_algo: asks": small(`"quantization_config": {"kv_cache_quant_algo": "NVFP4"}`),
		"an encoder-decoder model":                      small(`"is_encoder_decoder": true`),
		"no layer keeps a cache":                        small(`"num_kv_shared_layers": 4`),
		"it has more than 4096 layers":                  `{"n_layer": 16000000, "n_head": 1, "n_embd": 1}`,
		"its full layers would keep":                    `{"n_layer": 4096, "n_head": 16000000, "head_dim": 16000000}`,
	} {
		if _, err := parse([]byte(text), Serving{}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, m := range models {
		f.Add(m.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		model, err := parse([]byte(text), Serving{})
		if err != nil {
			return
		}
		for _, g := range model.Groups {
			if (g.Kind == sdk.Recurrent) != (g.StateBytes > 0) || (g.Kind != sdk.Recurrent) != (g.BytesPerToken > 0) || (g.Kind == sdk.SlidingWindow) != (g.Window > 1) {
				t.Errorf("accepted %+v", g)
			}
		}
	})
}

func TestTheTypeOfKVIsTakenFromTheModelsDirectory(t *testing.T) {
	const fp8 = `{"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}`
	inline := strings.Replace(llama, "{", `{"quantization_config": {"quant_method": "fp8"}, `, 1)
	for _, c := range []struct {
		config, beside, flag string
		kib                  int
		want                 string
	}{
		{llama, fp8, "", 64, "fp8, since the checkpoint's hf_quant_config.json"},
		{llama, fp8, "bf16", 128, "bf16, from --kv-cache-dtype"},
		{llama, `{"quantization": {"kv_cache_quant_algo": null}}`, "", 128, "16 bits, since"},
		{inline, fp8, "", 128, "16 bits, since"},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{"config.json": c.config, quantizationFile: c.beside} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		got, err := Load(dir, Serving{KVDtype: c.flag})
		if err != nil || !slices.Equal(got.Groups, groups{fullGroup(c.kib << 10)}) || !strings.HasPrefix(got.KVDtype, c.want) {
			t.Errorf("%s beside %s: got %+v, %v", c.beside, c.config, got, err)
		}
	}
}

//go:build llama

package e2e

// The sweeps change one setting at a time. Whatever is then stored under the same
// key as before must be the same KV, but for rounding.

import (
	"encoding/binary"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// roundingError is the most by which two chunks may differ, relative to their size.
const roundingError = 0.05

var sweptSettings = []string{
	"model.name=other",
	"cache.block_tokens=32",
	"cache.blocks=64",
	"cache.chunk_tokens=128",
	"cache.retention_interval=dense",
	"scheduler.max_model_len=768",
	"scheduler.max_num_batched_tokens=50",
	"scheduler.max_num_seqs=1",
	"llama.gpu_layers=0",
	"llama.kv_type=bf16",
	"llama.threads=2",
}

// These llama.* settings never reach llama.cpp.
var unsweptSettings = []string{"llama.path", "llama.chat_template", "llama.start_timeout", "llama.step_timeout"}

func TestLlamaSweepsEverySetting(t *testing.T) {
	t.Parallel()
	output, err := exec.CommandContext(t.Context(), kvhost(t), append(engineArgs(t, modelFile(t, "dense")), "check")...).Output()
	var printed struct{ Llama map[string]any }
	if err != nil || yaml.Unmarshal(output, &printed) != nil || len(printed.Llama) == 0 {
		t.Fatalf("%v\n%s", err, output)
	}
	for name := range printed.Llama {
		key := "llama." + name
		swept := slices.ContainsFunc(sweptSettings, func(setting string) bool { return strings.HasPrefix(setting, key+"=") })
		if !swept && !slices.Contains(unsweptSettings, key) {
			t.Errorf("add %s to sweptSettings", key)
		}
	}
}

func TestLlamaSweepOfSettings(t *testing.T) {
	const kvType = "--set=llama.kv_type=f32"
	for _, model := range []string{"longrope", "window", "hybrid"} {
		t.Run(model, func(t *testing.T) {
			t.Parallel()
			before := storedChunks(t, model, nil, kvType)
			compared := 0
			for _, setting := range sweptSettings {
				compared += compareChunks(t, setting, before, storedChunks(t, model, nil, kvType, "--set="+setting), decodeF32)
			}
			if compared == 0 {
				t.Error("every setting changed the keys")
			}
		})
	}
}

func TestLlamaSweepOfVariables(t *testing.T) {
	t.Parallel()
	const kvType = "--set=llama.kv_type=q8_0"
	before := storedChunks(t, "wide-heads", nil, kvType)
	compared := 0
	for _, name := range libraryVariables(t) {
		compared += compareChunks(t, name, before, storedChunks(t, "wide-heads", []string{name + "=1"}, kvType), decodeQ8)
	}
	if compared == 0 {
		t.Error("every variable changed the keys")
	}
}

// libraryVariables takes the names from the installed libraries, so a later build's are swept too.
func libraryVariables(t *testing.T) (names []string) {
	pattern := regexp.MustCompile(`^(LLAMA|GGML)_[A-Z0-9_]+$`)
	for _, library := range []string{"libllama.so", "libggml.so", "libggml-base.so", "libggml-cpu.so"} {
		content, err := os.ReadFile(filepath.Join(installed(t, "KVHOST_TEST_LIBRARIES"), library))
		if err != nil {
			t.Fatal(err)
		}
		for text := range strings.SplitSeq(string(content), "\x00") {
			if pattern.MatchString(text) {
				names = append(names, text)
			}
		}
	}
	if !slices.Contains(names, "LLAMA_ATTN_ROT_DISABLE") {
		t.Fatalf("found only %v", names)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// storedChunks runs the probe prompt on an empty disk tier, and returns the KV of each key.
func storedChunks(t *testing.T, model string, env []string, args ...string) map[string][]byte {
	t.Helper()
	dir := t.TempDir()
	s := startModelWithEnv(t, model, env, append(args, onDisk(dir))...)
	_, err := s.greedy(randomPrompt(1, 260), 1)
	s.must(err)
	s.stop()

	paths, _ := filepath.Glob(filepath.Join(dir, "kvhost-v1", "*", "??", "*"))
	if len(paths) == 0 {
		t.Fatalf("%v %v: nothing was stored\n%s", env, args, s.logged())
	}
	chunks := map[string][]byte{}
	for _, path := range paths {
		file, err := os.ReadFile(path)
		s.must(err)
		// As docs/reference/offloading.md has it, the sealed value's length is 20 bytes from the end.
		sealed := binary.LittleEndian.Uint64(file[len(file)-20:])
		chunks[filepath.Base(path)] = file[:sealed-sealBytes]
	}
	return chunks
}

const sealBytes = 16

// compareChunks returns how many keys are in both.
func compareChunks(t *testing.T, change string, before, after map[string][]byte, decode func([]byte) []float64) (shared int) {
	t.Helper()
	worst := 0.0
	for key, chunk := range after {
		if before[key] == nil {
			continue
		}
		if len(chunk) != len(before[key]) {
			t.Fatalf("%s: one key has %d and %d bytes", change, len(before[key]), len(chunk))
		}
		shared++
		worst = max(worst, relativeError(decode(before[key]), decode(chunk)))
	}
	if math.IsNaN(worst) || worst > roundingError {
		t.Errorf("%s: the KV differs by %.2g under the same key", change, worst)
	}
	t.Logf("%s: %d of %d keys are the same, and their KV differs by %.2g", change, shared, len(after), worst)
	return shared
}

func relativeError(want, got []float64) float64 {
	var difference, size float64
	for i := range want {
		difference += (got[i] - want[i]) * (got[i] - want[i])
		size += want[i] * want[i]
	}
	return math.Sqrt(difference / size)
}

// decodeF32 reads the few integers in a chunk as numbers near zero.
func decodeF32(chunk []byte) (values []float64) {
	for ; len(chunk) >= 4; chunk = chunk[4:] {
		values = append(values, float64(math.Float32frombits(binary.LittleEndian.Uint32(chunk))))
	}
	return values
}

// decodeQ8 reads ggml's q8_0: blocks of a positive 16-bit float, and 32 signed multiples of it.
func decodeQ8(chunk []byte) (values []float64) {
	const blockBytes = 2 + 32
	for ; len(chunk) >= blockBytes; chunk = chunk[blockBytes:] {
		half := binary.LittleEndian.Uint16(chunk)
		// A 32-bit float has 13 more bits of fraction, and an exponent biased by 112 more.
		scale := math.Ldexp(float64(math.Float32frombits(uint32(half)<<13)), 112)
		for _, multiple := range chunk[2:blockBytes] {
			values = append(values, scale*float64(int8(multiple)))
		}
	}
	return values
}

//go:build llama

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

const noRotation = "LLAMA_ATTN_ROT_DISABLE=1"

func startModelWithEnv(t *testing.T, name string, env []string, args ...string) *server {
	t.Helper()
	return startProgram(t, kvhost(t), env, append(engineArgs(t, modelFile(t, name)), args...)...)
}

// startReleased runs the programs of the commit in .ci/baseline.
func startReleased(t *testing.T, name string, env []string, args ...string) *server {
	t.Helper()
	program := filepath.Join(installed(t, "KVHOST_TEST_BASELINE"), "kvhost")
	return startProgram(t, program, env, append([]string{"--model=" + modelFile(t, name), "--set=llama.threads=1"}, args...)...)
}

// continuesOnce also stops the server. The KV of other settings shows within a few tokens.
func (s *server) continuesOnce(prompt []int, cached int, want []int) []int {
	s.t.Helper()
	defer s.stop()
	return s.continuesFor(32, prompt, cached, want)
}

func maxModelLen(tokens int) string { return fmt.Sprint("--set=scheduler.max_model_len=", tokens) }

func TestLlamaKeysCoverWhatChangesTheBytes(t *testing.T) {
	t.Parallel()
	disk, prompt := onDisk(t.TempDir()), randomPrompt(1, 300)
	hit := lastBlock(len(prompt))
	for _, run := range []struct {
		model, setting string
		cached         int
	}{
		{"dense", "llama.kv_type=f16", 0},
		{"dense", "cache.blocks=100", hit},
		{"dense", "model.name=other", hit},
		{"dense-retrained", "llama.kv_type=f16", 0}, // Of the same name and shape.
		{"dense", "llama.kv_type=bf16", 0},          // Of the same size.
		{"dense", "llama.kv_type=q8_0", 0},
		{"dense", "llama.kv_type=q8_0", hit},
	} {
		startModel(t, run.model, disk, "--set="+run.setting).continuesOnce(prompt, run.cached, nil)
	}
}

func TestLlamaKeysTellRotatedKVApart(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("The river runs past the old mill. ", 29) + "What does the river run past?"
	ask := func(store string, env ...string) reply {
		s := startModelWithEnv(t, trained, env, store, "--set=llama.kv_type=q8_0")
		defer s.stop()
		return s.chat(content, map[string]any{"temperature": 0, "max_tokens": 8})
	}
	disk := onDisk(t.TempDir())
	ask(disk)
	cold := ask("--connector=none", noRotation)
	for _, cached := range []int{0, lastBlock(len(cold.prompt))} {
		if got := ask(disk, noRotation); got.cached != cached || got.text != cold.text {
			t.Errorf("got %q with %d cached, want %q with %d", got.text, got.cached, cold.text, cached)
		}
	}
}

func TestLlamaKeysCoverOnlyVariablesThatMayMatter(t *testing.T) {
	t.Parallel()
	disk := onDisk(t.TempDir())
	prompt := randomPrompt(1, 300)
	hit := lastBlock(len(prompt))
	for _, run := range []struct {
		kvType, variable string
		cached           int
	}{
		{"f16", "UNRELATED=1", 0},
		{"f16", noRotation, hit}, // Only quantized KV is rotated.
		{"f16", "LLAMA_GRAPH_REUSE_DISABLE=1", hit},
		{"f16", "LLAMA_API_KEY=secret", hit}, // This one is llama-server's.
		{"f16", "LLAMA_SWA_TYPE_NONE=1", 0},  // A name in libllama, which stands for a variable of a later build.
		{"q4_0", "UNRELATED=1", 0},
		{"q4_0", "LLAMA_ATTN_ROT_DISABLE=true", hit}, // llama.cpp reads that as 0.
		{"q4_0", noRotation, 0},
		{"q4_0", "LLAMA_ATTN_ROT_DISABLE=2", hit},
	} {
		t.Run(run.kvType+" "+run.variable, func(t *testing.T) {
			startModelWithEnv(t, "wide-heads", []string{run.variable}, disk, "--set=llama.kv_type="+run.kvType).continuesOnce(prompt, run.cached, nil)
		})
	}
}

// The model's original context is 4,096 tokens, and a block is 16.
func TestLlamaRopeFactorsFollowMaxModelLen(t *testing.T) {
	t.Parallel()
	prompt := randomPrompt(1, 300)
	hit := lastBlock(len(prompt))
	short := startModel(t, "longrope-short").continuesOnce(prompt, 0, nil)
	long := startModel(t, "longrope-long").continuesOnce(prompt, 0, nil)
	if slices.Equal(short, long) {
		t.Fatal("the factors make no difference to this prompt")
	}
	disk := onDisk(t.TempDir())
	for _, run := range []struct {
		setting []string
		cached  int
		want    []int
	}{
		{[]string{maxModelLen(8192)}, 0, long},
		{[]string{maxModelLen(768)}, 0, short},
		{[]string{maxModelLen(4096)}, hit, short},
		{[]string{maxModelLen(4097)}, hit, long},
		{[]string{maxModelLen(8192), "--set=cache.blocks=64"}, hit, long},
		{[]string{"--set=cache.blocks=256"}, hit, short}, // The pool lowers max_model_len to 4,096.
	} {
		t.Run(strings.Join(run.setting, " "), func(t *testing.T) {
			startModel(t, "longrope", append(run.setting, disk)...).continuesOnce(prompt, run.cached, run.want)
		})
	}
	t.Run("after a restart", func(t *testing.T) {
		s := startModel(t, "longrope", maxModelLen(4096))
		testkit.Signal(t, s.enginePID(), syscall.SIGKILL)
		s.continuesOnce(prompt, 0, short)
	})
}

func TestLlamaHitsAReleasedCache(t *testing.T) {
	const f16, q8 = "--set=llama.kv_type=f16", "--set=llama.kv_type=q8_0"
	prompt := randomPrompt(1, 600)
	for _, run := range []struct {
		model, setting string
		env            []string
	}{
		{"dense", f16, nil}, {"window", f16, nil}, {"recurrent", f16, nil}, {"hybrid", f16, nil},
		{"dense", q8, nil}, // Its heads are too narrow to be rotated.
		{"wide-heads", q8, nil}, {"wide-heads", q8, []string{noRotation}},
		{"longrope", maxModelLen(8192), nil}, {"longrope", maxModelLen(768), nil},
	} {
		t.Run(run.model+" "+run.setting+" "+strings.Join(run.env, " "), func(t *testing.T) {
			t.Parallel()
			disk := onDisk(t.TempDir())
			want := startReleased(t, run.model, run.env, run.setting, disk).continuesOnce(prompt, 0, nil)
			startModelWithEnv(t, run.model, run.env, run.setting, disk, "--set=cache.chunk_tokens=512").continuesOnce(prompt, lastBlock(len(prompt)), want)
		})
	}
}

func TestLlamaStoresNothingOfAFileThatChangesUnderIt(t *testing.T) {
	prompt := randomPrompt(1, 300)
	request := fmt.Sprintf(`{"prompt": %s, "max_tokens": 1, "temperature": 0}`, strings.ReplaceAll(fmt.Sprint(prompt), " ", ","))
	for name, c := range map[string]struct {
		script string
		goesOn bool
	}{
		"cp":                        {`cp "$new" "$file"`, false},
		"cp that restores the time": {`touch -r "$file" "$file.time" && cp "$new" "$file" && touch -r "$file.time" "$file"`, false},
		"mv":                        {`cp "$new" "$file.new" && mv "$file.new" "$file"`, true},
		"touch":                     {`touch "$file"`, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file, disk := filepath.Join(t.TempDir(), "model.gguf"), onDisk(t.TempDir())
			shell := func(script string) {
				cmd := exec.Command("sh", "-c", script)
				cmd.Env = append(os.Environ(), "file="+file, "old="+modelFile(t, "dense"), "new="+modelFile(t, "dense-retrained"))
				if said, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, said)
				}
			}
			shell(`cp "$old" "$file"`)
			s := startProgram(t, kvhost(t), nil, append(engineArgs(t, file), disk)...)
			shell(c.script)
			status, cached := http.StatusServiceUnavailable, 0
			if c.goesOn {
				status, cached = http.StatusOK, lastBlock(len(prompt))
			}
			s.expect(status, "/v1/completions", request)
			s.stop()

			want := startModel(t, "dense", "--connector=none").continuesOnce(prompt, 0, nil)
			startModel(t, "dense", disk).continuesOnce(prompt, cached, want)
		})
	}
}

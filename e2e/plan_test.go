package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/host"
)

// conversations is a trace in which 40 users take turns. Each turn resends the whole
// ids of the last prompt, and adds to them.
func conversations(tokensPerID, tokensPerTurn int) string {
	const users, requests, longestTurns = 40, 400, 8
	random, histories, nextID := rand.New(rand.NewPCG(1, 2)), make([][]int, users), 0
	var lines []string
	for i := range requests {
		user := random.IntN(1 + random.IntN(users))
		ids := histories[user]
		if len(ids)*tokensPerID > longestTurns*tokensPerTurn {
			ids = nil
		}
		length := len(ids)*tokensPerID + 1 + random.IntN(2*tokensPerTurn)
		for ; len(ids)*tokensPerID < length; nextID++ {
			ids = append(ids, nextID)
		}
		list, _ := json.Marshal(ids)
		lines = append(lines, fmt.Sprintf(`{"timestamp": %d, "input_length": %d, "output_length": 20, "hash_ids": %s}`, i*500, length, list))
		histories[user] = ids[:length/tokensPerID]
	}
	return strings.Join(lines, "\n")
}

func runForJSON(t *testing.T, input string, into any, args ...string) {
	t.Helper()
	cmd := exec.Command(kvhost(t), append(args, "-", "--json")...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), patient, noRaceSleep), strings.NewReader(input), t.Output()
	output, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(output, into)
	}
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
}

// The local pool hits blocks that are shorter than the scaled-down model's.
func TestNoReplayPassesTheBound(t *testing.T) {
	const request = `{"timestamp": %d, "input_length": %d, "output_length": 1, "hash_ids": [0, 1, 2, 3, 4, 5, 6, 7, 8]}` + "\n"
	var trace string
	for i, length := range []int{4200, 4200, 4300, 4600, 4130} {
		trace += fmt.Sprintf(request, i*1000, length)
	}
	var plan host.PlanReport
	var replay host.Report
	runForJSON(t, trace, &plan, "plan", "--sizes", "1M")
	runForJSON(t, trace, &replay, "replay")
	if hits := float64(replay.LocalHitTokens) / float64(replay.PromptTokens); hits != plan.Sizes[0].BestPossible {
		t.Errorf("a pool that holds everything hit %v, and the best possible is %v", hits, plan.Sizes[0].BestPossible)
	}
}

func TestPlanAgreesWithFullReplays(t *testing.T) {
	const full = "{kind: full, bytes_per_token: 16}"
	for name, c := range map[string]struct {
		tokensPerID, tokensPerTurn int
		groups                     string
	}{
		"ids of 16":            {16, 300, full},
		"ids of 64":            {64, 500, full},
		"ids of 512":           {512, 2000, full},
		"short prompts":        {512, 300, full},
		"a window":             {64, 500, full + ", {kind: sliding_window, window: 100, bytes_per_token: 32}"},
		"a long window alone":  {64, 500, "{kind: sliding_window, window: 1000, bytes_per_token: 16}"},
		"a state":              {16, 300, full + ", {kind: recurrent, state_bytes: 16KiB}"},
		"a state and a window": {64, 500, full + ", {kind: recurrent, state_bytes: 8KiB}, {kind: sliding_window, window: 128}"},
	} {
		t.Run(name, func(t *testing.T) {
			trace := conversations(c.tokensPerID, c.tokensPerTurn)
			settings := []string{"--set", "model.groups=[" + c.groups + "]", "--set", fmt.Sprint("cache.blocks=", 2*c.tokensPerTurn)}
			sizes := fmt.Sprintf("%dKiB,%dKiB", c.tokensPerTurn, 4*c.tokensPerTurn)
			var plan host.PlanReport
			runForJSON(t, trace, &plan, slices.Concat([]string{"plan", "--policies", "lru", "--sizes", sizes}, settings)...)
			if plan.TokensPerID != c.tokensPerID || len(plan.Sizes) != 2 || plan.Unlimited.Ratio < plan.NoCache.Ratio+0.1 {
				t.Fatalf("got %+v", plan)
			}
			for _, row := range plan.Sizes {
				var replay host.Report
				runForJSON(t, trace, &replay, slices.Concat([]string{"replay", "--set", fmt.Sprint("cache.chunk_tokens=", plan.ChunkTokens),
					"--set", fmt.Sprintf("connector.options={memory: %d, eviction: lru}", row.Bytes)}, settings)...)
				planned := row.Policies["lru"].Ratio
				replayed := float64(replay.LocalHitTokens+replay.ExternalHitTokens) / float64(replay.PromptTokens)
				t.Logf("%v: planned %.4f, replayed %.4f, best possible %.4f", row.Capacity, planned, replayed, row.BestPossible)
				if math.Abs(planned-replayed) > 0.02 || max(planned, replayed) > row.BestPossible || plan.PromptTokens != replay.PromptTokens {
					t.Error("they disagree")
				}
			}
		})
	}
}

// Both sides are on the virtual clock. bench/plan.py compares a plan with the wall's.
func TestPlannedTimesAgreeWithFullReplays(t *testing.T) {
	const bytesPerToken, prefillRate = 16, 20_000
	trace := conversations(512, 2000)
	settings := []string{"--limit", "150", "--set", "cache.blocks=2000", "--set", "cache.chunk_tokens=512", "--set", "model.groups=[{kind: full, bytes_per_token: 16}]"}
	for _, tokensASecond := range []float64{prefillRate / 4, prefillRate, 8 * prefillRate} {
		var plan host.PlanReport
		runForJSON(t, trace, &plan, slices.Concat([]string{
			"plan", "--policies", "lru", "--sizes", "64MiB", "--prefill-rate", fmt.Sprint(prefillRate), "--latency", "5ms",
			"--bandwidth", fmt.Sprint(bytesPerToken * tokensASecond),
		}, settings)...)
		var replay host.Report
		runForJSON(t, trace, &replay, slices.Concat([]string{
			"replay", "--set", fmt.Sprint("replay.token_micros=", 1e6/prefillRate), "--set", "replay.link_latency_micros=5000",
			"--set", fmt.Sprint("replay.load_token_micros=", 1e6/tokensASecond),
		}, settings)...)
		planned := plan.Sizes[0].Policies["lru"].TTFT.Mean
		t.Logf("loading %v tokens a second: planned %.3f s, replayed %.3f s", tokensASecond, planned, replay.ModelledTTFT.Mean)
		if math.Abs(planned/replay.ModelledTTFT.Mean-1) > 0.15 {
			t.Error("they disagree")
		}
	}
}

// adaptiveLeads expects adaptive's hits to be above the better of the other policies by at least lead.
func adaptiveLeads(t *testing.T, lead float64, trace string, args ...string) {
	t.Helper()
	var plan host.PlanReport
	runForJSON(t, trace, &plan, append([]string{"plan", "--concurrency", "16", "--max-model-len", "262144"}, args...)...)
	if hits := plan.Sizes[0].Policies; hits["lru"].Ratio == 0 || hits["adaptive"].Ratio < max(hits["lru"].Ratio, hits["arc"].Ratio)+lead {
		t.Errorf("%v: got %+v", args, hits)
	}
}

func TestAdaptiveThroughTheWholeHost(t *testing.T) {
	adaptiveLeads(t, 0, conversations(512, 2048), "--sizes", "128Ki", "--set=cache.blocks=4096")
}

func TestAdaptiveOnPublishedTraces(t *testing.T) {
	const dir = "../../shared/traces/"
	if _, err := os.Stat(dir); err != nil {
		t.Skip("the published traces are not in ../shared/traces")
	}
	adaptiveLeads(t, 0.03, readFile(t, dir+"agents.jsonl.gz"), "--limit", "1200", "--sizes", "512Ki")
	adaptiveLeads(t, -0.01, readFile(t, dir+"mooncake-conversation.jsonl"), "--limit", "1000", "--sizes", "4Mi")
}

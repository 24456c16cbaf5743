//go:build fleet

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
)

func TestFleetGuideLLMMeasuresAHost(t *testing.T) {
	t.Parallel()
	const requests, outputTokens = 20, 16
	host := startHost(t, connector("offloading", object{}), nil)
	path := filepath.Join(t.TempDir(), "report.json")
	run := startOutsider(t, "", installed(t, "FLEET_GUIDELLM"), "run",
		"--backend", "kind=openai_http,target="+host.url,
		"--tokenizer", "kind=huggingface_auto,model="+installed(t, "FLEET_TOKENIZER"),
		"--data", fmt.Sprint("kind=synthetic_text,prompt_tokens=256,output_tokens=", outputTokens),
		"--profile", "kind=concurrent,streams=2",
		"--constraint", fmt.Sprint("kind=max_requests,count=", requests),
		"--output", "kind=json,path="+path, "--disable-progress")
	defer time.AfterFunc(3*testkit.Timeout, run.child.Kill).Stop()
	run.must(run.child.Wait())

	var report struct {
		Benchmarks []struct {
			Metrics struct {
				Totals       struct{ Successful, Errored int }           `json:"request_totals"`
				OutputTokens struct{ Successful struct{ Mean float64 } } `json:"output_token_count"`
			}
		}
	}
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(text, &report))
	if len(report.Benchmarks) != 1 {
		t.Fatalf("the report has %d benchmarks", len(report.Benchmarks))
	}
	got := report.Benchmarks[0].Metrics
	// GuideLLM signals its end before it queues the last result, so a poll that times out in between loses that one.
	if n := got.Totals.Successful; n < requests-1 || n > requests || got.Totals.Errored > 0 || got.OutputTokens.Successful.Mean != outputTokens {
		t.Errorf("want %d answers of %d tokens, got %+v", requests, outputTokens, got)
	}
}

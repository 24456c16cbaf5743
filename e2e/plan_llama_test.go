//go:build llama

package e2e

import (
	"testing"

	"github.com/kvhost/kvhost/host"
)

func TestLlamaTokenizesATraceAsItServes(t *testing.T) {
	t.Parallel()
	const request = `{"messages": [{"role": "user", "content": "What does the river run past?"}], "max_tokens": 1}`
	s := startModel(t, trained)
	s.expect(200, "/v1/chat/completions", request)
	var plan host.PlanReport
	runForJSON(t, request, &plan, "plan", "--tokenizer", modelFile(t, trained), "--set=llama.path="+installed(t, "KVHOST_TEST_ENGINE"))
	if served := s.metric("vllm:prompt_tokens_total"); float64(plan.PromptTokens) != served {
		t.Errorf("the plan has %d tokens, and the server had %v", plan.PromptTokens, served)
	}
}

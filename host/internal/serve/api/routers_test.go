package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestWhatRoutersAddChangesNothing(t *testing.T) {
	h := start(t, nil)
	want := h.complete(`{"prompt": "a", "ignore_eos": true}`).text()
	got := h.complete(`{"prompt": "a", "ignore_eos": true, "echo": false, "no_stop_trim": false, "return_hidden_states": false,
		"include_reasoning": true, "separate_reasoning": true, "stream_reasoning": true, "min_tokens": 16, "cache_hit_threshold": 0,
		"kv_transfer_params": {"do_remote_decode": false, "remote_host": null}}`).text()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnUnknownFieldIsIgnoredAndLoggedOnce(t *testing.T) {
	h := start(t, nil)
	var log strings.Builder
	server := Server{config: h.config, tokenizer: h.tokenizer, logger: hclog.New(&hclog.LoggerOptions{Output: &log})}
	for range 2 {
		message := `{"role": "user", "content": "a", "mood": 1}`
		if _, err := server.parse(newChatAPI(), fmt.Appendf(nil, `{"messages": [%s, %[1]s], "new\nline": 1}`, message)); err != nil {
			t.Fatal(err)
		}
	}
	if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, `"messages[].mood"`) || !strings.Contains(text, `"new\nline"`) {
		t.Errorf("the log has:\n%s", text)
	}
}

func TestContinuousUsageCountsEachToken(t *testing.T) {
	h := start(t, nil)
	stream := h.complete(`{"prompt": "ab", "max_tokens": 2, "ignore_eos": true, "stream": true,
		"stream_options": {"include_usage": true, "continuous_usage_stats": true}}`)
	var totals []int
	for line := range strings.Lines(stream.body) {
		var event answer
		if json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &event) == nil && event.Usage != nil {
			totals = append(totals, int(event.Usage.TotalTokens))
		}
	}
	if want := []int{3, 4, 4, 4}; !slices.Equal(totals, want) {
		t.Errorf("the events count %v tokens, want %v", totals, want)
	}
	metrics := h.get("/metrics")
	for _, series := range []string{"inter_token_latency_seconds_count%s 1", "request_prompt_tokens_sum%s 2", "request_generation_tokens_sum%s 2"} {
		h.expect(metrics, http.StatusOK, "vllm:"+fmt.Sprintf(series, `{engine="0",model_name="demo"}`))
	}
	h.expect(metrics, http.StatusOK, `vllm:cache_config_info{block_size="16",`)
}

func TestTokenizeAndBack(t *testing.T) {
	h := start(t, nil)
	h.expect(h.post("/tokenize", `{"prompt": "hé"}`), http.StatusOK, `{"count":3,"max_model_len":131072,"tokens":[104,195,169]}`)
	h.expect(h.post("/tokenize", `{"messages": [{"role": "user", "content": "a"}]}`), http.StatusOK, `"tokens":[257,117,`)
	h.expect(h.post("/detokenize", `{"tokens": [104, 195, 169]}`), http.StatusOK, `{"prompt":"hé"}`)
	h.expect(h.post("/detokenize", `{"tokens": [1048576]}`), http.StatusBadRequest, "token ids from 0")
	h.expect(h.post("/detokenize", `{}`), http.StatusBadRequest, "token ids from 0")
}

func TestTheRequestIDComesBack(t *testing.T) {
	h := start(t, nil)
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, h.url+textPath, strings.NewReader(`{}`))
	request.Header.Set("X-Request-Id", "abc")
	reply, err := web.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if got := reply.Header.Get("X-Request-Id"); got != "abc" {
		t.Errorf("got %q", got)
	}
}

package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
)

func TestRefusals(t *testing.T) {
	h := start(t, func(c *config.Config) { c.Cache.Blocks = 64 })
	for body, want := range map[string]string{
		``:                      "must be a JSON object",
		`null`:                  "must be a JSON object",
		`{"prompt": "a"} x`:     "must be a JSON object",
		`{}`:                    "prompt: must be a string",
		`{"prompt": ""}`:        "prompt: must not be empty",
		`{"prompt": []}`:        "prompt: must not be empty",
		`{"prompt": [1, -1]}`:   "token ids from 0",
		`{"prompt": [1, null]}`: "token ids from 0",
		`{"prompt": [1048576]}`: "token ids from 0",
		`{"prompt": ["a","b"]}`: "several prompts",
	} {
		h.expect(h.post(textPath, body), http.StatusBadRequest, want)
	}
	for field, want := range map[string]string{
		`"n": 2`:                            "n: is not supported; leave it out, or use 1",
		`"logprobs": 21`:                    `"param":"logprobs"`,
		`"no_stop_trim": true`:              "no_stop_trim: is not supported",
		`"min_tokens": 17`:                  "min_tokens: 17 is more than max_tokens, 16",
		`"min_p": 2`:                        "min_p: 2 is out of range",
		`"presence_penalty": -3`:            "presence_penalty: -3 is out of range",
		`"repetition_penalty": 0`:           "repetition_penalty: 0 is out of range",
		`"tools": [{}]`:                     "tools: is not supported",
		`"structured_outputs": {}`:          "structured_outputs: is not supported",
		`"max_tokens": 0`:                   "max_tokens: 0 is out of range",
		`"max_tokens": "5"`:                 "max_tokens: must be a whole number",
		`"max_tokens": 131072`:              "scheduler.max_model_len",
		`"max_tokens": 2000`:                "raise cache.blocks",
		`"temperature": -1`:                 "temperature: -1 is out of range",
		`"top_p": 1.5`:                      "top_p: 1.5 is out of range",
		`"top_k": -2`:                       "top_k: -2 is out of range",
		`"add_special_tokens": false`:       "add_special_tokens: is not supported",
		`"stop": [""]`:                      "stop: takes up to",
		`"stop": 4`:                         "stop: must be a string or",
		`"cache_salt": ""`:                  "cache_salt: must not be empty",
		`"stream_options": "x"`:             "stream_options: must be an object",
		`"max_tokens": 9223372036854775807`: "out of range",
		`"kv_transfer_params": {"max_load_tokens": -1}`: "kv_transfer_params.max_load_tokens: -1",
		`"kv_transfer_params": {"do_remote_decode": 1}`: "kv_transfer_params.do_remote_decode: must be true or false",
	} {
		h.expect(h.post(textPath, `{"prompt": "a", `+field+`}`), http.StatusBadRequest, want)
	}
	for messages, want := range map[string]string{
		`[]`: "at least one",
		`[{"role": "user", "content": "a"}], "chat_template_kwargs": {"a": []}`: "chat_template_kwargs:",
		`[{"role": "user"}]`:                                     "messages[0].content",
		`[{"role": "function", "content": "a"}]`:                 "messages[0].role",
		`[{"role": "user", "content": [{"type": "image_url"}]}]`: "messages[0].content[0].type",
	} {
		h.expect(h.post(chatPath, `{"messages": `+messages+`}`), http.StatusBadRequest, want)
	}
	h.expect(h.post(textPath, `{"prompt": "a", "model": "other"}`), http.StatusNotFound, "model_not_found")
	h.expect(h.get("/v1/models/org/other"), http.StatusNotFound, "model_not_found")
	h.expect(h.get("/v1/models/demo"), http.StatusOK, `"id":"demo"`)
	h.expect(h.get(textPath), http.StatusMethodNotAllowed, "use POST")
	h.expect(h.get("/v2"), http.StatusNotFound, "no route")
	h.expect(h.post("/reset_prefix_cache?reset_external=maybe", ""), http.StatusBadRequest, "true or false")
	h.expect(h.post("/reset_prefix_cache?external=true", ""), http.StatusBadRequest, "not supported")
	h.expect(h.post("/reset_prefix_cache", `{"reset_external": true}`), http.StatusBadRequest, "no body")
	if n := h.core.Status().Requests.Requests; n != 0 {
		t.Errorf("%d refused requests reached the scheduler", n)
	}
}

func TestEquivalentRequestsGetTheSameText(t *testing.T) {
	h := start(t, nil)
	want := h.complete(`{"prompt": "hi"}`).text()
	for _, body := range []string{
		`{"prompt": [104, 105]}`, `{"prompt": [ [104, 105]]}`, `{"prompt": ["hi"]}`, "\ufeff" + `{"prompt": "hi"}` + "\r\n",
		`{"prompt": "hi", "model": "demo", "n": 1, "presence_penalty": 0.0, "logprobs": null, "user": "u", "max_tokens": 16}`,
		`{"prompt": "hi", "temperature": 1, "top_p": 0.1}`, `{"prompt": "hi", "temperature": 2, "top_k": 1, "stop": "", "prompt_cache_key": "k"}`,
	} {
		if got := h.complete(body).text(); got != want || len(got) != 16 {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}

func TestASeedRepeatsAnOutput(t *testing.T) {
	h := start(t, nil)
	sample := func(seed string) string {
		return h.complete(`{"prompt": "hi", "temperature": 1, "max_tokens": 100, "ignore_eos": true, "seed": ` + seed + `}`).text()
	}
	if a, b, c, d, e := sample("1"), sample("1"), sample("2"), sample("null"), sample("null"); a != b || a == c || d == e {
		t.Errorf("seeds 1, 1, 2, none and none gave\n%s", strings.Join([]string{a, b, c, d, e}, "\n"))
	}
}

// streamed returns a stream's text and tokens, and its last two events.
func (h *harness) streamed(body string) (text string, tokens []kv.Token, finish, usage answer) {
	h.t.Helper()
	events, done := strings.CutSuffix(h.complete(body).body, "\n\ndata: [DONE]\n\n")
	for event := range strings.SplitSeq(events, "\n\n") {
		finish, usage = usage, answer{}
		if err := json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &usage); err != nil || !done {
			h.t.Fatalf("%v in %s", err, events)
		}
		for _, c := range usage.Choices {
			text, tokens = text+*c.Text, append(tokens, c.TokenIDs...)
		}
	}
	return text, tokens, finish, usage
}

func TestEndsAreTheSameStreamedOrNot(t *testing.T) {
	h := start(t, nil)
	all := h.complete(`{"prompt": "hi", "max_tokens": 5000, "ignore_eos": true, "return_token_ids": true}`)
	text, end := all.text(), slices.Index(all.Choices[0].TokenIDs, 256)
	if all.Usage.CompletionTokens != 5000 || end < 16 || !slices.Equal(all.Choices[0].PromptTokenIDs, []kv.Token{104, 105}) {
		t.Fatalf("the reply first ends at %d: %s", end, all.body)
	}
	for _, c := range []struct {
		fields, text, reason string
		tokens               int
	}{
		{`"max_tokens": 5000`, text[:end], "stop", end + 1},
		{`"max_tokens": 7`, text[:7], "length", 7},
		{fmt.Sprintf(`"stop": ["#", %q]`, text[5:11]), text[:5], "stop", 11},
		{fmt.Sprintf(`"stop": %q, "max_tokens": 11`, text[5:11]), text[:5], "stop", 11},
		{fmt.Sprintf(`"stop": %q, "max_tokens": 10`, text[5:11]), text[:10], "length", 10},
	} {
		request := `{"prompt": "hi", "return_token_ids": true, ` + c.fields
		whole := h.complete(request + "}")
		if whole.text() != c.text || *whole.Choices[0].FinishReason != c.reason || int(whole.Usage.CompletionTokens) != c.tokens {
			t.Errorf("got %s\nwant %+v", whole.body, c)
		}
		got, tokens, finish, usage := h.streamed(request + `, "stream": true, "stream_options": {"include_usage": true}}`)
		if got != c.text || !slices.Equal(tokens, whole.Choices[0].TokenIDs) || *finish.Choices[0].FinishReason != c.reason || !reflect.DeepEqual(usage.Usage, whole.Usage) {
			t.Errorf("streamed %q, %v and %+v\nwant %+v", got, tokens, usage.Usage, c)
		}
	}
}

func TestAChatHitsItsEarlierTurnAndReply(t *testing.T) {
	h := start(t, func(c *config.Config) { c.Cache.Blocks = 64 }) // The default length must fit the pool.
	const question = `{"role": "user", "content": [{"type": "text", "text": "a question"}]}`
	first := h.expect(h.post(chatPath, `{"messages": [`+question+`]}`), http.StatusOK, `"chat.completion"`)
	reply, _ := json.Marshal(first.Choices[0].Message)
	second := h.expect(h.post(chatPath, fmt.Sprintf(`{"messages": [%s, %s, %[1]s], "max_completion_tokens": 1}`, question, reply)), http.StatusOK, "")
	if want := kv.RoundDown(first.Usage.TotalTokens-1, 16); second.Usage.Details.CachedTokens != want || second.Usage.CompletionTokens != 1 {
		t.Errorf("got %s\nwant %d cached tokens", second.body, want)
	}
}

func TestLimitsAndTheAPIKey(t *testing.T) {
	h := start(t, func(c *config.Config) { c.Server.APIKey, c.Server.MaxBody = "sesame", 100 })
	largest := fmt.Sprintf("%-100s", `{"prompt": "a"}`)
	h.complete(largest)
	h.expect(h.post(textPath, largest+" "), http.StatusRequestEntityTooLarge, "server.max_body")
	unknownLength := io.MultiReader(strings.NewReader(largest + " "))
	h.expect(h.do(t.Context(), http.MethodPost, textPath, unknownLength), http.StatusRequestEntityTooLarge, "server.max_body")
	h.expect(h.get("/v1/models"), http.StatusOK, "synthetic")

	for _, h.key = range []string{"", "sesam"} {
		for _, r := range []response{h.post(textPath, largest), h.post(chatPath, ""), h.post("/reset_prefix_cache", ""), h.get("/status"), h.get("/v1/models")} {
			h.expect(r, http.StatusUnauthorized, "invalid_api_key")
		}
	}
	h.expect(h.get("/health"), http.StatusOK, "")
	h.expect(h.get("/metrics"), http.StatusOK, `vllm:prompt_tokens_total{engine="0",model_name="demo"} 1`)
}

func FuzzParse(f *testing.F) {
	f.Add(`{"prompt": [[1]], "stop": ["a"], "kv_transfer_params": {"max_load_tokens": 0}, "n": 1}`)
	f.Add(`{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}, null], "top_p": 1}`)
	s := &Server{config: config.Default(), tokenizer: synthetic.Tokenizer{}, logger: hclog.NewNullLogger()}
	f.Fuzz(func(t *testing.T, body string) {
		for _, api := range []api{newTextAPI(), newChatAPI()} {
			c, err := s.parse(api, []byte(body))
			if err != nil && asAPIError(err).status/100 != 4 {
				t.Errorf("not the client's error: %v", err)
			}
			if err == nil && (len(c.Prompt) == 0 || c.MaxTokens < 0 || slices.Contains(c.Stop, "")) {
				t.Errorf("accepted %+v", c)
			}
		}
	})
}

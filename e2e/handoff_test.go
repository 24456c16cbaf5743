package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// handOff plays a router. It returns the prefiller's remote_num_tokens and the decoder's answer.
func handOff(prefiller, decoder *server, prompt, toPrefiller string) (handedOff int, c completion) {
	prefiller.t.Helper()
	const request = `{"prompt": %q, "max_tokens": %d, "ignore_eos": true, "kv_transfer_params": %s}`
	var answer struct {
		Params map[string]any `json:"kv_transfer_params"`
	}
	prefiller.must(json.Unmarshal(prefiller.expect(http.StatusOK, "/v1/completions", fmt.Sprintf(request, prompt, 1, toPrefiller)), &answer))
	params, err := json.Marshal(answer.Params)
	prefiller.must(err)
	decoder.must(json.Unmarshal(decoder.expect(http.StatusOK, "/v1/completions", fmt.Sprintf(request, prompt, 4, params)), &c))
	return int(answer.Params["remote_num_tokens"].(float64)), c
}

const remoteDecode = `{"do_remote_decode": true, "remote_host": null, "remote_block_ids": null}`

func TestAHandOffWaitsForASlowStore(t *testing.T) {
	t.Parallel()
	disk := "{disk: {path: " + t.TempDir() + ", size: 8MiB}}"
	prefiller := startServe(t, "--connector=faulty", "--set=connector.options={delay: 100ms, connector: {options: "+disk+"}}")
	decoder := startServe(t, "--set=connector.options="+disk)
	for letter, params := range map[string]string{"a": remoteDecode, "b": `{"remote_decoder": {"kv_request_id": "1"}}`} {
		if handedOff, c := handOff(prefiller, decoder, strings.Repeat(letter, 300), params); handedOff != 300 || c.Usage.Details.Cached != 288 {
			t.Errorf("with %s, %d tokens were handed off and %d hit", params, handedOff, c.Usage.Details.Cached)
		}
	}
	stream := prefiller.expect(http.StatusOK, "/v1/completions", `{"prompt": "abc", "stream": true, "kv_transfer_params": `+remoteDecode+`}`)
	if strings.Count(string(stream), `"remote_num_tokens":3`) != 1 {
		t.Errorf("a stream should have the parameters once:\n%s", stream)
	}
}

func TestALostHandOffCostsOnlyARecomputation(t *testing.T) {
	t.Parallel()
	decoder := startServe(t, "--connector=none")
	want := decoder.completeRepeated('a', 300).Choices[0].Text
	disk := "connector: {options: {disk: {path: " + t.TempDir() + ", size: 8MiB}}}"
	for name, c := range map[string]struct {
		flags  []string
		logged string
	}{
		"no connector":      {[]string{"--connector=none"}, "give both a shared connector"},
		"private connector": {nil, "give both a shared connector"},
		"failing stores":    {[]string{"--connector=faulty", "--set=connector.options={fail_store: 1, " + disk + "}"}, ""},
		// Only the hand-off's own deadline can end this one.
		"stores that take an hour": {[]string{
			"--connector=faulty", "--set=connector.options={delay: 1h, " + disk + "}", "--set=synthetic.paced=true",
			"--set=connector.job_timeout=2h", "--set=connector.lookup_timeout=1s", "--set=connector.stop_timeout=10ms",
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			prefiller := startServe(t, c.flags...)
			handedOff, got := handOff(prefiller, decoder, strings.Repeat("a", 300), remoteDecode)
			if handedOff != 0 || got.Choices[0].Text != want || prefiller.metric("kvhost_handoffs_total", `outcome="lost"`) != 1 {
				t.Errorf("%d tokens were handed off; got %q, want %q", handedOff, got.Choices[0].Text, want)
			}
			if !strings.Contains(prefiller.logged(), c.logged) {
				t.Errorf("the log lacks %q:\n%s", c.logged, prefiller.logged())
			}
		})
	}
}

// llm-d's sidecar for shared storage sends no kv_transfer_params.
func TestAHandOffByLLMDsSidecar(t *testing.T) {
	t.Parallel()
	disk := "{disk: {path: " + t.TempDir() + ", size: 8MiB}}"
	prefiller := startServe(t, "--connector=faulty", "--set=connector.options={delay: 100ms, connector: {options: "+disk+"}}")
	decoder := startServe(t, "--set=connector.options="+disk)
	body := func(letter string, tokens int, threshold float64, stream bool) string {
		const request = `{"prompt": %q, "max_tokens": %d, "ignore_eos": true, "cache_hit_threshold": %v, "stream": %v}`
		return fmt.Sprintf(request, strings.Repeat(letter, 300), tokens, threshold, stream)
	}
	for letter, threshold := range map[string]float64{"a": 0, "b": 0.8} {
		for _, stream := range []bool{false, true} {
			tried := decoder.expect(http.StatusOK, "/v1/completions", body(letter, 4, 0.8, stream))
			if !strings.Contains(string(tried), `"finish_reason":"cache_threshold"`) {
				t.Fatalf("a decoder without the prompt answered %s", tried)
			}
		}
		prefiller.expect(http.StatusOK, "/v1/completions", body(letter, 1, 0, false))
		var c completion
		decoder.must(json.Unmarshal(decoder.expect(http.StatusOK, "/v1/completions", body(letter, 4, threshold, false)), &c))
		if c.Usage.Details.Cached != 288 || c.Choices[0].Text == "" {
			t.Errorf("with a threshold of %v the decoder answered %+v", threshold, c)
		}
	}
	decoder.expect(http.StatusBadRequest, "/v1/completions", body("a", 4, 1.5, false))
}

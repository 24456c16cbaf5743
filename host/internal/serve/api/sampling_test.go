package api

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestMinTokensPutsOffEveryEnd(t *testing.T) {
	h := start(t, nil)
	complete := func(fields string, values ...any) response {
		return h.complete(`{"prompt": "hi", "max_tokens": 5000, ` + fmt.Sprintf(fields, values...) + `}`)
	}
	free := complete(`"min_tokens": 0`).text()
	if got := complete(`"min_tokens": %d`, len(free)).text(); got != free {
		t.Errorf("a minimum that is met anyway gave %q, want %q", got, free)
	}
	if got := complete(`"min_tokens": %d`, len(free)+1).text(); len(got) <= len(free) || !strings.HasPrefix(got, free) {
		t.Errorf("got %q, want more than %q", got, free)
	}
	if got := complete(`"min_tokens": 10, "stop": %q`, free[5:11]).text(); got != free[:5] {
		t.Errorf("a stop string that ends after the minimum gave %q, want %q", got, free[:5])
	}
	if got := complete(`"min_tokens": 11, "stop": %q`, free[5:11]).text(); got != free {
		t.Errorf("a stop string within the minimum gave %q, want %q", got, free)
	}
}

func TestPenaltiesAndMinPReachTheEngine(t *testing.T) {
	h := start(t, nil)
	complete := func(fields string) string {
		return h.complete(`{"prompt": "hi", "max_tokens": 100, "ignore_eos": true, "seed": 1, ` + fields + `}`).text()
	}
	greedy := complete(`"temperature": 0`)
	if got := complete(`"temperature": 1, "min_p": 0.5`); got != greedy {
		t.Errorf("min_p left a choice: %q, want %q", got, greedy)
	}
	for _, penalty := range []string{"presence_penalty", "frequency_penalty"} {
		// The first letter has not occurred in the output.
		if got := complete(`"` + penalty + `": 2`); got == greedy || got[0] != greedy[0] {
			t.Errorf("%s gave %q, and none %q", penalty, got, greedy)
		}
	}
	for _, penalty := range []string{"repetition_penalty", "repeat_penalty"} {
		if got := complete(`"temperature": 1, "` + penalty + `": 2`); got == complete(`"temperature": 1`) {
			t.Errorf("%s changed nothing in %q", penalty, got)
		}
	}
}

func TestACompletionHasLogprobsForEachToken(t *testing.T) {
	h := start(t, nil)
	whole := h.complete(`{"prompt": "hi", "max_tokens": 3, "logprobs": 2}`)
	got := whole.Choices[0].Logprobs.(object)
	if fmt.Sprint(got["tokens"]) != fmt.Sprint(strings.Split(whole.text(), "")) || fmt.Sprint(got["text_offset"]) != "[0 1 2]" ||
		slices.ContainsFunc(got["top_logprobs"].([]any), func(top any) bool { return len(top.(object)) != 2 }) {
		t.Errorf("got %s", whole.body)
	}
	stream := h.complete(`{"prompt": "hi", "max_tokens": 3, "logprobs": 0, "stream": true}`).body
	if last := got["token_logprobs"].([]any)[2]; !strings.Contains(stream, fmt.Sprintf(`:%v}],"text_offset":[2]`, last)) {
		t.Errorf("the stream does not end with %v at 2: %s", last, stream)
	}
}

func TestOnlyUnseededDrawsAreRandom(t *testing.T) {
	for fields, want := range map[string]bool{
		`"temperature": 1`: true, `"temperature": 0`: false, `"temperature": 1, "seed": 0`: false, `"temperature": 1, "top_k": 1`: false,
	} {
		if r, _ := parseChat(t, `{"messages": [{"role": "user", "content": "a"}], `+fields+`}`); r.Random != want {
			t.Errorf("%s: got %v", fields, r.Random)
		}
	}
}

package trace

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

// summary gives each request as "arrival: prompt+reply tokens, those shared with an earlier prompt".
func summary(records []Record) string {
	var parts []string
	for i, r := range records {
		shared := 0
		for _, earlier := range records[:i] {
			n := 0
			for n < min(len(r.HashIDs), len(earlier.HashIDs)) && r.HashIDs[n] == earlier.HashIDs[n] {
				n++
			}
			shared = max(shared, min(n*r.TokensPerID, r.InputLength))
		}
		parts = append(parts, fmt.Sprintf("%v: %d+%d, %d", r.Timestamp-records[0].Timestamp, r.InputLength, r.OutputLength, shared))
	}
	return strings.Join(parts, "; ")
}

// long is 32 estimated tokens.
var long = strings.Repeat("word", 32)

const agentFile = `{"block_size": 64, "hash_id_scope": "local", "requests": [
	{"t": 0, "in": 130, "out": 5, "hash_ids": [1, 2]},
	{"t": 10, "type": "subagent", "requests": [
		{"t": 0, "in": 64, "out": 1, "hash_ids": [7]},
		{"t": 1, "type": "subagent", "requests": [{"t": 30, "in": 128, "out": 1, "hash_ids": [7, 8]}]}]},
	{"t": 20, "in": 200, "out": 5, "hash_ids": [1, 2, 3]}]}`

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", "") + "\n" }

var formats = map[string]struct{ text, want, assumes string }{
	"Bailian": {
		`{"chat_id": 1, "parent_chat_id": -1, "timestamp": 0.5, "input_length": 20, "output_length": 3, "hash_ids": [1, 2]}
		{"chat_id": 2, "parent_chat_id": 1, "timestamp": 61, "input_length": 40, "output_length": 3, "hash_ids": [1, 3, 4]}`,
		"0s: 20+3, 0; 1m0.5s: 40+3, 16", "",
	},
	"aiperf without times": {
		`{"input_length": 600, "hash_ids": [1, 2]}
		{"input_length": 600, "hash_ids": [1, 3]}`,
		"0s: 600+0, 0; 1s: 600+0, 512", "has no times",
	},
	"aiperf's sessions": {
		`{"session_id": "a", "timestamp": 0, "input_length": 1024, "output_length": 10, "hash_ids": [1, 2]}
		{"session_id": "a", "delay": 5000, "input_length": 100, "output_length": 10, "hash_ids": [3]}
		{"session_id": "b", "timestamp": 1000, "input_length": 512, "output_length": 10, "hash_ids": [1]}`,
		"0s: 1024+10, 0; 1s: 512+10, 512; 5s: 1134+10, 1024", "",
	},
	"an agent's file": {
		"{\n" + agentFile[1:],
		"0s: 130+5, 0; 10s: 64+1, 0; 20s: 200+5, 128; 41s: 128+1, 64", "",
	},
	"two agents share no ids": {
		strings.Repeat(oneLine(agentFile), 2),
		"0s: 130+5, 0; 0s: 130+5, 0; 10s: 64+1, 0; 10s: 64+1, 0; 20s: 200+5, 128; 20s: 200+5, 128; 41s: 128+1, 64; 41s: 128+1, 64", "",
	},
	"a batch file": {
		`{"custom_id": "a", "url": "/v1/completions", "body": {"prompt": ["` + long + `", "` + long + `more"], "max_tokens": 9}}
		{"custom_id": "b", "body": {"prompt": "` + long + `", "max_tokens": 9, "cache_salt": "x"}}`,
		"0s: 32+9, 0; 0s: 33+9, 32; 1s: 32+9, 0", "4 bytes",
	},
	"a log of chats": {
		`{"timestamp": "2025-01-01T01:00:00+0100", "request": {"messages": [{"role": "user", "content": "` + long + `"}]}, "response": {"usage": {"completion_tokens": 4}}}
		{"timestamp": 1735689602.5, "messages": [{"role": "user", "content": [{"type": "text", "text": "` + long + `"}]}], "max_tokens": 7}
		{"timestamp": 1735689603000, "messages": [{"role": "user", "content": "` + long + `"}], "tools": [{}], "max_tokens": 7}`,
		"0s: 34+4, 0; 2.5s: 34+7, 34; 3s: 38+7, 0", "as long as its request allows",
	},
	"a log from OpenAI's client": {
		`{"timestamp": 1760000006000000, "input": "` + long + `", "max_tokens": -1, "extra_body": {"cache_salt": "x"}}
		{"timestamp": 1760000007000000000, "input": "` + long + `", "max_tokens": 2}
		{"timestamp": 1760000008000000, "input": "` + long + `", "max_tokens": 2, "cache_salt": "x"}`,
		"0s: 32+0, 0; 1s: 32+2, 0; 2s: 32+2, 32", "gets one token",
	},
	"hash ids with Unix times and dates": {
		`{"timestamp": 1735689600, "input_length": 9, "output_length": 1, "hash_ids": [1]}
		{"timestamp": 1735689660, "input_length": 9, "output_length": 1, "hash_ids": [2]}
		{"timestamp": "2025-01-01 00:02:00", "input_length": 9, "output_length": 1, "hash_ids": [3]}`,
		"0s: 9+1, 0; 1m0s: 9+1, 0; 2m0s: 9+1, 0", "",
	},
	"twelve days in milliseconds": {
		`{"timestamp": 0, "input_length": 9, "output_length": 1, "hash_ids": [1]}
		{"timestamp": 1036800000, "input_length": 9, "output_length": 1, "hash_ids": [2]}`,
		"0s: 9+1, 0; 288h0m0s: 9+1, 0", "look like Unix seconds",
	},
	"the newest line first": {
		`{"timestamp": 7200000, "input_length": 9, "output_length": 4, "hash_ids": [1]}
		{"timestamp": 7200000, "input_length": 9, "output_length": 3, "hash_ids": [2]}
		{"timestamp": 5000, "input_length": 9, "output_length": 2, "hash_ids": [3]}
		{"timestamp": 0, "input_length": 9, "output_length": 1, "hash_ids": [4]}`,
		"0s: 9+1, 0; 5s: 9+2, 0; 2h0m0s: 9+4, 0; 2h0m0s: 9+3, 0", "",
	},
	"token ids": {
		`{"timestamp": 0, "prompt_token_ids": [` + strings.Repeat("5, ", 16) + `"1"], "output_token_ids": [1, 2]}
		{"timestamp": 7, "prompt": [` + strings.Repeat("5, ", 16) + `2], "max_tokens": 1}`,
		"0s: 17+2, 0; 7ms: 17+1, 16", "in milliseconds",
	},
	"ShareGPT": {
		`[{"conversations": [{"from": "human", "value": "` + long + `"}, {"from": "gpt", "value": "12345678"},
		{"from": "human", "value": "and?"}, {"from": "gpt", "value": "no"}]},
		{"conversations": [{"from": "gpt", "value": "hi"}, {"from": "human", "value": "hi"}, {"from": "gpt", "value": "no"}]}]`,
		"0s: 34+2, 0; 1s: 7+1, 0; 30s: 43+1, 32", "30 seconds apart",
	},
}

func TestFormats(t *testing.T) {
	for name, format := range formats {
		var assumed string
		records, err := drain(readerOf(strings.NewReader(format.text), Options{Assume: func(text string) { assumed += text }}))
		if got := summary(records); err != nil || got != format.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, format.want)
		}
		if !strings.Contains(assumed, format.assumes) || format.assumes == "" && assumed != "" {
			t.Errorf("%s: assumed %q, want %q", name, assumed, format.assumes)
		}
	}
}

func TestDocumentsAreLocatedAndNeverCutShort(t *testing.T) {
	const item = `{"prompt": "hello"}`
	for text, want := range map[string]string{
		"[\n" + item + ",\n\n{\n}\n]": "line 4: is in no known format",
		"[" + item:                    "cut short",
		"[" + item + ",":              "cut short",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestAPublishedAgentFile(t *testing.T) {
	text, err := os.ReadFile("../../../../shared/traces/agent-files/trace_0702.json")
	if err != nil {
		t.Skip("the published files are not in ../shared/traces")
	}
	var indented bytes.Buffer
	_ = json.Indent(&indented, text, "", "  ")
	for _, text := range []string{string(text), indented.String()} {
		if records, err := read(text); err != nil || len(records) != 8 || !strings.HasPrefix(summary(records), "0s: 20090+99, 0; 33s: 23244+") {
			t.Errorf("got %s, %v", summary(records), err)
		}
	}
}

func TestARecordingKeepsOrderAndPrefixesAndNothingElse(t *testing.T) {
	prompt := slices.Repeat([]uint32{7}, 40)
	record := func() []Record {
		var file strings.Builder
		r := NewRecorder(&file, hclog.NewNullLogger())
		endFirst := r.Begin(prompt[:20], "")
		r.Begin(prompt, "")(2)
		r.Begin(prompt, "salt")(3)
		endFirst(1)
		r.Close()
		r.Begin(prompt, "")(4)
		records, err := read(file.String())
		if err != nil {
			t.Fatal(err)
		}
		for i := range records {
			records[i].Timestamp = 0
		}
		return records
	}
	first := record()
	if got, want := summary(first), "0s: 20+1, 0; 0s: 40+2, 16; 0s: 40+3, 0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if first[0].HashIDs[0] == record()[0].HashIDs[0] {
		t.Error("two recordings gave a prompt the same id, so anyone could test a guess")
	}
}

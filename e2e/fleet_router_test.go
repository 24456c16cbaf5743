//go:build fleet

package e2e

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"testing"
)

// Each router adds fields of its own, and other ones to a chat.
func TestFleetEveryKindOfRequestPassesEveryRouter(t *testing.T) {
	t.Parallel()
	store := sharedDirectory(t)
	first, second, cold := startHost(t, store, nil), startHost(t, store, nil), startColdHost(t, nil)
	for name, router := range map[string]*server{
		"vllm-router":        startRouter(t, vllmRouter, first, second),
		"vllm-router, split": startSplitRouter(t, first, second),
		"sglang-router":      startRouter(t, sglangRouter, first, second),
	} {
		for _, stream := range []bool{false, true} {
			for path, request := range map[string]object{
				"/v1/completions":      {"prompt": newPrompt(chunkTokens)},
				"/v1/chat/completions": {"messages": []object{{"role": "user", "content": newPrompt(chunkTokens)}}},
			} {
				maps.Copy(request, object{"model": model, "max_tokens": 16, "temperature": 0, "stream": stream})
				if got, want := generatedText(t, router, path, request), generatedText(t, cold, path, request); got != want || want == "" {
					t.Errorf("%s, %s, stream %v: got %q, want %q", name, path, stream, got, want)
				}
			}
		}
	}
}

// generatedText returns the text of an answer, or of all the events of a stream.
func generatedText(t *testing.T, s *server, path string, request object) string {
	t.Helper()
	body := s.expect(http.StatusOK, path, encoded(t, request))
	var text strings.Builder
	for _, event := range strings.Split(string(body), "data: ") {
		if !strings.HasPrefix(event, "{") {
			continue
		}
		var answer struct {
			Choices []struct {
				Text           string
				Message, Delta struct{ Content string }
			}
		}
		must(t, json.Unmarshal([]byte(event), &answer))
		for _, choice := range answer.Choices {
			text.WriteString(choice.Text + choice.Message.Content + choice.Delta.Content)
		}
	}
	return text.String()
}

func TestFleetReplicasBehindARouterShareAStore(t *testing.T) {
	stores := map[string]func(*testing.T) object{
		"directory": sharedDirectory,
		"mooncake": func(t *testing.T) object {
			_, options := startMooncake(t, "2GB")
			return connector("mooncake", options)
		},
	}
	for name, newStore := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := newStore(t)
			replicas := []*server{startHost(t, store, nil), startHost(t, store, nil)}
			router := startRouter(t, vllmRouter, replicas...)
			cold := startColdHost(t, nil)

			// Each turn of a conversation goes to the replica that did not see the last one.
			// Nothing waits for a store, so a turn may come too early for its hit.
			const hits = "vllm:external_prefix_cache_hits_total"
			var conversation string
			router.until("both replicas load what the other stored", func() bool {
				conversation += newPrompt(2 * chunkTokens)
				if got, want := router.complete(conversation).text, cold.complete(conversation).text; got != want {
					t.Fatalf("got %q through the router, want %q", got, want)
				}
				return replicas[0].metric(hits) > 0 && replicas[1].metric(hits) > 0
			})
		})
	}
}

package e2e

import (
	"fmt"
	"net/http"
	"strings"
)

type completion struct {
	Choices []struct{ Text string }
	Usage   struct {
		Details struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
}

// threeChunks asks for a prompt of three chunks and a bit.
func threeChunks(fields string) string {
	return fmt.Sprintf(`{"prompt": %q, "ignore_eos": true%s}`, strings.Repeat("x", 3*256+5), fields)
}

func (s *server) hits(cached int, fields string) (text string) {
	s.t.Helper()
	var c completion
	s.decode("/v1/completions", threeChunks(fields), &c)
	if c.Usage.Details.Cached != cached {
		s.t.Fatalf("with %q, %d tokens were cached, want %d", fields, c.Usage.Details.Cached, cached)
	}
	return c.Choices[0].Text
}

func (s *server) awaitStored(chunks float64) {
	s.t.Helper()
	s.until("the chunks are stored", func() bool { return s.metric("vllm:kv_offload_store_bytes_total") == chunks*256*8 })
}

// storeAndLoad takes one prompt through the connector, both ways.
func (s *server) storeAndLoad() {
	s.t.Helper()
	s.hits(0, "")
	s.awaitStored(3)
	s.expect(http.StatusOK, resetLocal, "{}")
	s.hits(768, "")
}

const (
	resetLocal    = "/reset_prefix_cache"
	resetExternal = "/reset_prefix_cache?reset_external=true"
)

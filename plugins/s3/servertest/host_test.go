//go:build s3

package servertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"
)

// startHost runs `kvhost serve` with 20 KiB of KV a token, and returns its URL.
func startHost(t *testing.T, given options, flags ...string) string {
	t.Helper()
	args := []string{
		"serve", "--listen=127.0.0.1:0", "--set=model.groups=[{kind: full, bytes_per_token: 20480}]",
		"--set=cache.blocks=512", "--set=scheduler.max_model_len=4096", "--set=connector.lookup_timeout=5s",
	}
	child, line := startAndRead(t, command(t, given, nil, append(args, flags...)...), "Serving")
	t.Cleanup(func() {
		child.Kill()
		<-child.Done()
	})
	return regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(line)
}

func post(t *testing.T, url, body string) *http.Response {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %v, %v", url, response, err)
	}
	return response
}

const promptTokens = 1025

// complete sends a prompt of four chunks and a token to a host whose own cache is empty.
func complete(t *testing.T, host string, topic int) (text string, cached int) {
	t.Helper()
	_ = post(t, host+"/reset_prefix_cache", "").Body.Close()
	response := post(t, host+"/v1/completions", fmt.Sprintf(`{"prompt": "%-*d"}`, promptTokens, topic))
	defer response.Body.Close()
	var reply struct {
		Choices []struct{ Text string }
		Usage   struct {
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		t.Fatal(err)
	}
	return reply.Choices[0].Text, reply.Usage.Details.Cached
}

// share waits until a consumer, which never stores, hits all of a prompt that producer computed.
func share(t *testing.T, producer, consumer string, topic int) string {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		want, _ := complete(t, producer, topic)
		got, cached := complete(t, consumer, topic)
		if got != want {
			t.Fatalf("one host answered %q, and the other %q", want, got)
		}
		if cached == promptTokens-1 {
			return want
		}
	}
	t.Fatalf("the second host never hit prompt %d", topic)
	return ""
}

func TestTwoHostsShareHitsAcrossAnOutage(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	far := s.faraway(t)
	first := startHost(t, far)
	second := startHost(t, far, "--set=connector.role=consumer")
	want := share(t, first, second, 1)

	s.kill()
	late := startHost(t, s.options(nil), "--set=connector.role=consumer")
	for _, host := range []string{first, second, late} {
		if got, cached := complete(t, host, 1); got != want || cached != 0 {
			t.Errorf("without the server: got %q with %d cached tokens, want %q with none", got, cached, want)
		}
	}

	s.start(t)
	share(t, first, second, 2)
	share(t, first, late, 1)
}

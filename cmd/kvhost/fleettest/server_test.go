//go:build fleet

package fleettest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// object is a JSON object: a request, or a part of a configuration.
type object = map[string]any

// server is a host, a router or an indexer.
type server struct {
	*process
	url string
}

// call makes a POST if there is a body. A status other than 2xx is an error.
func (s *server) call(path string, body object) ([]byte, error) {
	method := http.MethodGet
	var payload bytes.Buffer
	if body != nil {
		method = http.MethodPost
		must(s.t, json.NewEncoder(&payload).Encode(body))
	}
	request, err := http.NewRequest(method, s.url+path, &payload)
	must(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: timeout}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s: %s: %s", path, response.Status, text)
	}
	return text, err
}

// fetch decodes the answer of a call that must succeed, unless answer is nil.
func (s *server) fetch(path string, body object, answer any) {
	s.t.Helper()
	text, err := s.call(path, body)
	must(s.t, err)
	if answer != nil {
		must(s.t, json.Unmarshal(text, answer))
	}
}

func (s *server) awaitOK(path string) {
	s.t.Helper()
	s.await(s.url+path, func() bool {
		_, err := s.call(path, nil)
		return err == nil
	})
}

// metric sums the series of a name that have the labels, which are in alphabetical order.
func (s *server) metric(name string, labels ...string) (sum float64) {
	s.t.Helper()
	page, err := s.call("/metrics", nil)
	must(s.t, err)
	series := regexp.MustCompile(`(?m)^` + name + `(?:\{.*` + strings.Join(labels, ".*") + `.*\})? (\S+)$`)
	for _, match := range series.FindAllSubmatch(page, -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		must(s.t, err)
		sum += value
	}
	return sum
}

// connectorPID returns the process of a host's connector.
func (s *server) connectorPID() int {
	s.t.Helper()
	var status struct{ Connector struct{ PID int } }
	s.fetch("/status", nil, &status)
	if status.Connector.PID <= 0 {
		s.t.Fatal("/status names no process of the connector")
	}
	return status.Connector.PID
}

// completion is an answer. One wrong byte of KV would change its text.
type completion struct {
	text                       string
	promptTokens, cachedTokens int
}

func (s *server) complete(prompt string) completion {
	s.t.Helper()
	return s.completeWith(prompt, nil)
}

// completeWith adds fields to the request.
func (s *server) completeWith(prompt string, fields object) completion {
	s.t.Helper()
	request := object{"model": model, "prompt": prompt, "max_tokens": 16, "temperature": 0}
	maps.Copy(request, fields)
	var answer struct {
		Choices []struct{ Text string }
		Usage   struct {
			Prompt  int `json:"prompt_tokens"`
			Details struct {
				Cached int `json:"cached_tokens"`
			} `json:"prompt_tokens_details"`
		}
	}
	s.fetch("/v1/completions", request, &answer)
	if len(answer.Choices) != 1 {
		s.t.Fatalf("the answer has %d choices", len(answer.Choices))
	}
	return completion{answer.Choices[0].Text, answer.Usage.Prompt, answer.Usage.Details.Cached}
}

// newPrompt shares no block with any other. The synthetic engine takes a byte as a token.
func newPrompt(tokens int) string {
	letters := make([]byte, tokens)
	for i := range letters {
		letters[i] = 'a' + byte(rand.IntN(26))
	}
	return string(letters)
}

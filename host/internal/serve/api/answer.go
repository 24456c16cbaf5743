package api

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

// answer is a whole completion, or one event of a stream.
type answer struct {
	ID                string          `json:"id"`
	Object            string          `json:"object"`
	Created           int64           `json:"created"`
	Model             string          `json:"model"`
	SystemFingerprint string          `json:"system_fingerprint"`
	Choices           []choice        `json:"choices"`
	Usage             *usage          `json:"usage,omitempty"`
	PromptTokenIDs    []kv.Token      `json:"prompt_token_ids,omitempty"`
	Transfer          *transferParams `json:"kv_transfer_params,omitempty"`
}

type choice struct {
	Index          int        `json:"index"`
	Text           *string    `json:"text,omitempty"`
	Message        *message   `json:"message,omitempty"`
	Delta          *message   `json:"delta,omitempty"`
	Logprobs       any        `json:"logprobs"`
	FinishReason   *string    `json:"finish_reason"`
	TokenIDs       []kv.Token `json:"token_ids,omitzero"`
	PromptTokenIDs []kv.Token `json:"prompt_token_ids,omitempty"`
}

type usage struct {
	PromptTokens     sdk.Tokens     `json:"prompt_tokens"`
	CompletionTokens sdk.Tokens     `json:"completion_tokens"`
	TotalTokens      sdk.Tokens     `json:"total_tokens"`
	Details          *promptDetails `json:"prompt_tokens_details,omitempty"`
}

type promptDetails struct {
	CachedTokens sdk.Tokens `json:"cached_tokens"`
}

func usageOf(r *enginecore.Result) *usage {
	u := &usage{PromptTokens: r.PromptTokens, CompletionTokens: r.OutputTokens, TotalTokens: r.PromptTokens + r.OutputTokens}
	u.Details = &promptDetails{r.CachedTokens}
	return u
}

func finishReason(r *enginecore.Result) string {
	switch {
	case r.TooFewHits:
		return "cache_threshold"
	case r.Stopped:
		return "stop"
	}
	return "length"
}

// reply builds the answer to one completion.
type reply struct {
	completion
	api       api
	tokenizer engine.Tokenizer
	header    answer
	begun     bool
	// sent counts the tokens so far, and lastToken is when the latest was drawn.
	sent      sdk.Tokens
	lastToken time.Time
	metrics   *metrics
	// transfer goes into the last part of a prefiller's answer.
	transfer *transferParams

	// These have been taken and not yet written.
	text    strings.Builder
	tokens  []kv.Token
	samples []engine.Sample
}

func (s *Server) newReply(api api, c completion, r *http.Request) *reply {
	prefix, object := api.names(c.stream)
	return &reply{completion: c, api: api, tokenizer: s.tokenizer, metrics: s.metrics, transfer: newTransferParams(c, r), header: answer{
		ID: prefix + rand.Text(), Object: object, Created: time.Now().Unix(), Choices: []choice{},
		Model: s.config.Model.Name, SystemFingerprint: "kvhost-" + s.tokenizer.Describe().Name,
	}}
}

// take keeps what the answer needs of some tokens.
func (r *reply) take(pieces []enginecore.Piece) {
	for _, piece := range pieces {
		if r.sent > 0 {
			r.metrics.betweenTokens.Observe(piece.At.Sub(r.lastToken).Seconds())
		}
		r.sent++
		r.lastToken = piece.At
		r.text.WriteString(piece.Text)
		if r.tokenIDs {
			r.tokens = append(r.tokens, piece.Token)
		}
		if r.Sampling.Logprobs {
			r.samples = append(r.samples, piece.Sample)
		}
	}
}

// write sends what has been taken as the next part of the answer; with a result, the last.
// Log probabilities are many times the size of all else, so they are encoded token by token.
func (r *reply) write(out *unreadAnswer, start, end string, result *enginecore.Result) {
	text, _ := json.Marshal(r.part(result)) // Our own types always encode.
	if len(text) > smallAnswer {
		out.grow(len(text))
		defer out.grow(-len(text))
	}
	w := bufio.NewWriterSize(out, min(len(text)+len(start)+len(end)+len(r.samples)<<10, smallAnswer))
	_, _ = w.WriteString(start)
	if len(r.samples) > 0 {
		// No string can hold this, since its quotes would be escaped.
		const key = `"logprobs":`
		before, after, _ := bytes.Cut(text, []byte(key+"null"))
		_, _ = fmt.Fprint(w, string(before), key)
		r.api.writeLogprobs(w, logprobs{r.tokenizer, r.samples})
		text = after
	}
	_, _ = w.Write(text)
	_, _ = w.WriteString(end)
	_ = w.Flush()
	r.text.Reset()
	r.tokens, r.samples = nil, nil
}

// part returns the next part of the answer, without its log probabilities.
func (r *reply) part(result *enginecore.Result) answer {
	p := portion{stream: r.stream, first: !r.begun, last: result != nil}
	c := choice{}
	if r.tokenIDs {
		if c.TokenIDs = append([]kv.Token{}, r.tokens...); !r.begun {
			p.prompt = r.Prompt
		}
	}
	if result != nil {
		r.text.WriteString(result.Rest)
		c.FinishReason = new(finishReason(result))
	}
	a := r.header
	a.Choices = []choice{c}
	if result != nil && r.transfer != nil {
		a.Transfer = r.transfer
		a.Transfer.setPeer(result.PeerAddress)
		if result.HandedOff {
			a.Transfer.RemoteNumTokens = result.PromptTokens
		}
		r.metrics.observeHandOff(result.HandedOff)
	}
	p.text = r.text.String()
	r.api.fill(&a, p)
	if r.continuousUsage {
		a.Usage = usageOf(&enginecore.Result{PromptTokens: sdk.Tokens(len(r.Prompt)), OutputTokens: r.sent})
		a.Usage.Details = nil // They come with the last event.
	}
	if !r.stream {
		a.Usage = usageOf(result)
	}
	r.begun = true
	return a
}

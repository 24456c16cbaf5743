package api

import (
	"encoding/json"
	"math/rand/v2"
	"slices"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

const (
	maxStops       = 32
	maxSaltBytes   = 64 << 10
	maxStopBytes   = 256
	maxTemperature = 2
	maxPenalty     = 2
	maxCount       = 1<<31 - 1
)

// completion is a checked request, and how its answer is to be sent.
type completion struct {
	enginecore.Request
	stream, tokenIDs bool
	// A stream has its usage at the end, and with continuousUsage in every event too.
	streamUsage, continuousUsage bool
}

// parseFields has read take the fields of a body that its route knows.
func (s *Server) parseFields(body []byte, read func(*fields)) error {
	f, err := parseFields(body)
	if err != nil {
		return err
	}
	if err := s.checkModel(f.text("model")); err != nil {
		return err
	}
	read(f)
	for _, key := range labels {
		f.raw(key)
	}
	f.finish(unsupportedInRequest)
	s.logUnknown(*f.unknown)
	return *f.problem
}

func (s *Server) parse(api api, body []byte) (c completion, err error) {
	err = s.parseFields(body, func(f *fields) { c = s.readCompletion(api, f) })
	return c, err
}

func (s *Server) readCompletion(api api, f *fields) (c completion) {
	c.Sampling, c.Random = readSampling(f, s.tokenizer.Describe())
	api.read(f, s.tokenizer, &c.Request)
	c.Stop = readStops(f)
	c.IgnoreEOS = f.flag("ignore_eos")
	c.tokenIDs = f.flag("return_token_ids")
	c.stream = f.flag("stream")
	// An empty salt is more likely a tenant's missing name than a wish to share.
	salted := f.take("cache_salt", "a string", &c.Salt)
	f.check(!salted || c.Salt != "", "cache_salt", "must not be empty")
	f.check(len(c.Salt) <= maxSaltBytes, "cache_salt", "must be at most %d bytes", maxSaltBytes)
	if least := readCount(f, "min_tokens", 0); least != nil {
		c.MinTokens = *least
		f.check(c.MaxTokens == 0 || c.MinTokens <= c.MaxTokens, "min_tokens", "%d is more than max_tokens, %d", c.MinTokens, c.MaxTokens)
	}

	options := f.object("stream_options")
	c.streamUsage = options.flag("include_usage")
	c.continuousUsage = options.flag("continuous_usage_stats") && c.streamUsage
	options.finish(unsupportedInStreamOptions)
	readHitThreshold(f, &c.Request)
	readTransfer(f.object("kv_transfer_params"), &c.Request)
	return c
}

// readCount returns nil if the key is absent.
func readCount(f *fields, key string, least sdk.Tokens) *sdk.Tokens {
	var n sdk.Tokens
	if !f.take(key, "a whole number", &n) {
		return nil
	}
	f.check(least <= n && n <= maxCount, key, "%d is out of range; use %d to %d", n, least, maxCount)
	return &n
}

// readSampling also reports whether chance decides the tokens.
func readSampling(f *fields, model engine.Description) (s engine.Sampling, random bool) {
	s = engine.Sampling{
		Temperature: f.number("temperature", model.Temperature, 0, maxTemperature),
		TopP:        f.number("top_p", 1, 0, 1),
		MinP:        f.number("min_p", 0, 0, 1),
		Penalties:   readPenalties(f),
	}
	f.take("top_k", "a whole number", &s.TopK)
	f.check(s.TopK >= -1, "top_k", "%d is out of range; use 1 or more, or 0 for all", s.TopK)
	seed := rand.Int64()
	seeded := f.take("seed", "a signed whole number of 64 bits", &seed)
	s.Seed = uint64(seed)
	greedy := s.Temperature == 0 || s.TopK == 1 || s.TopP == 0 || s.MinP == 1
	return s, !seeded && !greedy
}

// readPenalties returns nil if there are none.
func readPenalties(f *fields) *engine.Penalties {
	p := &engine.Penalties{
		Repetition: 1,
		Presence:   f.number("presence_penalty", 0, -maxPenalty, maxPenalty),
		Frequency:  f.number("frequency_penalty", 0, -maxPenalty, maxPenalty),
	}
	// The first is llama-server's name for it.
	for _, key := range []string{"repeat_penalty", "repetition_penalty"} {
		f.take(key, "a number", &p.Repetition)
		f.check(p.Repetition > 0, key, "%v is out of range; use more than 0", p.Repetition)
	}
	if p.Repetition == 1 && p.Presence == 0 && p.Frequency == 0 {
		return nil
	}
	return p
}

func readStops(f *fields) (stops []string) {
	var one string
	switch value := f.raw("stop"); {
	case value == nil || string(value) == `""`:
	case json.Unmarshal(value, &one) == nil:
		stops = []string{one}
	default:
		f.check(json.Unmarshal(value, &stops) == nil, "stop", "must be a string or a list of strings")
	}
	bad := slices.ContainsFunc(stops, func(stop string) bool { return stop == "" || len(stop) > maxStopBytes })
	f.check(!bad && len(stops) <= maxStops, "stop", "takes up to %d strings of 1 to %d bytes", maxStops, maxStopBytes)
	return stops
}

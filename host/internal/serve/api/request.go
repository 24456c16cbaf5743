package api

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"slices"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/serve/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

const (
	maxStops       = 32
	maxStopBytes   = 256
	maxTemperature = 2
	maxCount       = 1<<31 - 1
)

// completion is a checked request, and how its answer is to be sent.
type completion struct {
	enginecore.Request
	stream, tokenIDs bool
	// A stream has its usage at the end, and with continuousUsage in every event too.
	streamUsage, continuousUsage bool
}

// readFields reads a request's body, and has read take the fields that its route knows.
func (s *Server) readFields(w http.ResponseWriter, r *http.Request, read func(*fields)) error {
	body, err := s.readBody(w, r)
	if err != nil {
		return err
	}
	return s.parseFields(body, read)
}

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
	api.read(f, s.tokenizer, &c.Request)
	c.Sampling = readSampling(f, s.tokenizer.Describe())
	c.Stop = readStops(f)
	c.IgnoreEOS = f.flag("ignore_eos")
	c.tokenIDs = f.flag("return_token_ids")
	c.stream = f.flag("stream")
	// An empty salt is more likely a tenant's missing name than a wish to share.
	salted := f.take("cache_salt", "a string", &c.Salt)
	f.check(!salted || c.Salt != "", "cache_salt", "must not be empty")
	// No token is ever kept from being drawn, so only a minimum that is met anyway will do.
	if least := readCount(f, "min_tokens", 0); least != nil && *least > 1 && (!c.IgnoreEOS || len(c.Stop) > 0 || *least > c.MaxTokens) {
		f.fail(unsupported("min_tokens", "leave it out, or use it with ignore_eos, no stop and as many max_tokens"))
	}

	options := f.object("stream_options")
	c.streamUsage = options.flag("include_usage")
	c.continuousUsage = options.flag("continuous_usage_stats") && c.streamUsage
	options.finish(unsupportedInStreamOptions)
	readTransfer(f.object("kv_transfer_params"), &c.Request)
	return c
}

func (s *Server) checkModel(name string) error {
	if served := s.config.Model.Name; name != "" && name != served {
		return refuse(http.StatusNotFound, "model_not_found", "there is no model %.200q; this server has %q", name, served)
	}
	return nil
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

func readSampling(f *fields, model engine.Description) engine.Sampling {
	s, seed := engine.Sampling{Temperature: model.Temperature, TopP: 1}, rand.Int64()
	f.take("temperature", "a number", &s.Temperature)
	f.check(0 <= s.Temperature && s.Temperature <= maxTemperature, "temperature", "%v is out of range; use 0 to %d", s.Temperature, maxTemperature)
	f.take("top_p", "a number", &s.TopP)
	f.check(0 <= s.TopP && s.TopP <= 1, "top_p", "%v is out of range; use 0 to 1", s.TopP)
	f.take("top_k", "a whole number", &s.TopK)
	f.check(s.TopK >= -1, "top_k", "%d is out of range; use 1 or more, or 0 for all", s.TopK)
	f.take("seed", "a signed whole number of 64 bits", &seed)
	s.Seed = uint64(seed)
	return s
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

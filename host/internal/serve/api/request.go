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

// neutral lists parameters that we do not implement, with the values that ask for
// what we do anyway. Many clients send these unasked.
var neutral = map[string][]string{
	"n": {"1"}, "best_of": {"1"}, "use_beam_search": {"false"}, "echo": {"false"}, "suffix": {`""`},
	"frequency_penalty": {"0"}, "presence_penalty": {"0"}, "repetition_penalty": {"1"}, "logit_bias": {"{}"},
	"length_penalty": {"1"}, "min_p": {"0"}, "min_tokens": {"0"}, "stop_token_ids": {"[]"},
	"logprobs": {"false"}, "top_logprobs": {"0"}, "include_stop_str_in_output": {"false"},
	"skip_special_tokens": {"true"}, "add_generation_prompt": {"true"}, "priority": {"0"},
	"tools": {"[]"}, "tool_choice": {`"none"`, `"auto"`}, "parallel_tool_calls": {"true", "false"},
	"response_format": {`{"type": "text"}`}, "modalities": {`["text"]`}, "store": {"false"},
	"functions": {"[]"}, "service_tier": {`"auto"`, `"default"`}, "continue_final_message": {"false"}, "cache_prompt": {"true"},
}

// labels name a request, or hint at caching that happens anyway.
var labels = []string{"user", "metadata", "request_id", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"}

// completion is a checked request, and how its answer is to be sent.
type completion struct {
	enginecore.Request
	stream, streamUsage, tokenIDs bool
}

func (s *Server) parse(api api, body []byte) (c completion, err error) {
	f, err := parseFields(body)
	if err != nil {
		return c, err
	}
	if err := s.checkModel(f.text("model")); err != nil {
		return c, err
	}
	api.read(f, s.tokenizer, &c.Request)
	c.Sampling, c.Stop = readSampling(f, s.tokenizer.Describe()), readStops(f)
	c.IgnoreEOS, c.tokenIDs, c.stream = f.flag("ignore_eos"), f.flag("return_token_ids"), f.flag("stream")
	// An empty salt is more likely a tenant's missing name than a wish to share.
	salted := f.take("cache_salt", "a string", &c.Salt)
	f.check(!salted || c.Salt != "", "cache_salt", "must not be empty")

	options := f.object("stream_options")
	c.streamUsage = options.flag("include_usage")
	options.finish(map[string][]string{"continuous_usage_stats": {"false"}, "include_obfuscation": {"false"}})
	transfer := f.object("kv_transfer_params")
	c.MaxLoad, c.MaxOffload = readCount(transfer, "max_load_tokens", 0), readCount(transfer, "max_offload_tokens", 0)
	transfer.finish(nil)

	for _, key := range labels {
		f.raw(key)
	}
	f.finish(neutral)
	return c, *f.problem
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

package api

import (
	"strconv"
	"sync"
)

// These tables list the fields of OpenAI's, vLLM's and the routers' requests that we do
// not implement, with the values, as JSON, that ask for what we do anyway. Any other
// value is refused. A field that is in no table is unknown, and is ignored as in vLLM.

var eitherWay = []string{"true", "false"}

var unsupportedInRequest = map[string][]string{
	// Sampling
	"n": {"1"}, "best_of": {"1"}, "use_beam_search": {"false"}, "length_penalty": {"1"}, "repetition_detection": nil,
	"logit_bias": {"{}"}, "allowed_token_ids": nil, "bad_words": {"[]"}, "stop_token_ids": {"[]"}, "watermarking": {"false"},

	// The prompt
	"suffix": {`""`}, "prompt_embeds": nil, "truncate_prompt_tokens": nil, "truncation_side": nil, "documents": {"[]"},
	"chat_template": nil, "add_generation_prompt": {"true"}, "continue_final_message": {"false"},
	"media_io_kwargs": {"{}"}, "mm_processor_kwargs": {"{}"}, "lora_path": nil,

	// The form of the answer
	"echo": {"false"}, "top_logprobs": {"0"}, "prompt_logprobs": nil, "logprob_token_ids": nil,
	"include_stop_str_in_output": {"false"}, "no_stop_trim": {"false"}, "skip_special_tokens": {"true"}, "spaces_between_special_tokens": {"true"},
	"return_hidden_states": {"false"}, "return_tokens_as_token_ids": {"false"}, "return_token_offsets": {"false"},
	"return_prompt_text": {"false"}, "return_weight_versions": {"false"}, "return_mm_kwargs": {"false"}, "return_token_strs": {"false"},
	"modalities": {`["text"]`}, "audio": nil, "prediction": nil, "verbosity": nil,

	// Constraints, and tools, of which a chat takes the first three
	"response_format": {`{"type": "text"}`}, "structured_outputs": nil, "grammar": nil, "json_schema": nil, "regex": nil, "ebnf": nil,
	"guided_json": nil, "guided_regex": nil, "guided_choice": nil, "guided_grammar": nil,
	"tools": {"[]"}, "tool_choice": {`"none"`, `"auto"`}, "parallel_tool_calls": eitherWay,
	"functions": {"[]"}, "function_call": {`"none"`, `"auto"`}, "web_search_options": nil,

	// Reasoning is always separated and streamed. A chat takes include_reasoning and reasoning_effort.
	"include_reasoning": eitherWay, "separate_reasoning": eitherWay, "stream_reasoning": eitherWay,
	"reasoning_effort": nil, "thinking_token_budget": nil,

	// Scheduling and caching
	"priority": {"0"}, "service_tier": {`"auto"`, `"default"`}, "store": {"false"},
	"cache_prompt": {"true"}, "ec_transfer_params": nil, "vllm_xargs": {"{}"},
}

var unsupportedInStreamOptions = map[string][]string{"include_obfuscation": {"false"}}

var unsupportedInMessage = map[string][]string{
	"function_call": nil, "audio": nil, "refusal": nil, "annotations": {"[]"},
}

// labels name a request, or hint at caching that happens anyway.
var labels = []string{"user", "metadata", "request_id", "session_id", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"}

// unknownFields remembers those that have been logged.
type unknownFields struct {
	mu     sync.Mutex
	logged map[string]bool
}

// logUnknown logs each name once. Clients choose the names, so their number and length are bounded.
func (s *Server) logUnknown(names []string) {
	const mostNames, mostBytes = 256, 100
	u := &s.unknown
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.logged == nil {
		u.logged = map[string]bool{}
	}
	for _, name := range names {
		name = strconv.Quote(name[:min(len(name), mostBytes)])
		if !u.logged[name] && len(u.logged) < mostNames {
			u.logged[name] = true
			s.logger.Warn("requests have an unknown field, which is ignored: " + name)
		}
	}
}

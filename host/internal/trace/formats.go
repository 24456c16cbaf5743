package trace

import (
	"bytes"
	"encoding/binary"
	"regexp"

	"github.com/zeebo/xxh3"
)

const noPrefixes = "says how long prompts are but not which of them start alike, so no cache can be judged by it; " +
	"use a trace with hash_ids, tokens or text, such as one from kvhost record"

// lengthColumns are those of Azure's and BurstGPT's tables, and their like.
var lengthColumns = regexp.MustCompile(`(?i)(context|request|prompt|input|prefill)[ _]?(tokens|len)`)

// parse adds the requests of one value, in whichever format its keys show.
func (r *reader) parse(text []byte) object {
	if text[0] != '{' && lengthColumns.Match(text) && !bytes.Contains(text, []byte("hash_ids")) {
		o := parseObject([]byte("{}"))
		o.fail("", "this table "+noPrefixes)
		return o
	}
	o := parseObject(text)
	r.readMeasured(o)
	switch body := requestBody(o); {
	case o.failed():
	case o.has("hash_ids") || r.continuesSession(o) && o.has("input_length"):
		r.readHashed(o)
	case o.has("requests") && o.has("block_size"):
		r.readAgent(o)
	case o.has(conversationKeys...):
		r.readShareGPT(o)
	case body.has(promptKeys...):
		r.readRequest(o, body)
	case o.has("input_length", "contexttokens", "prompt_tokens", "prompt_len"):
		o.fail("hash_ids", "is missing: this line "+noPrefixes)
	default:
		o.fail("", "is in no known format: it has none of hash_ids, messages, prompt, prompt_token_ids, conversations or requests")
	}
	return o
}

const assumedOutput = "a request that does not say how long its reply was gets one token"

// derive returns an id that is equal only for equal arguments.
func derive(seed, n uint64) uint64 {
	var text [8]byte
	binary.LittleEndian.PutUint64(text[:], n)
	return xxh3.HashSeed(text[:], seed)
}

// covered gives ids that no other prompt has to the end of a prompt that lacks them.
func (r *reader) covered(record Record) Record {
	for len(record.HashIDs)*record.TokensPerID < record.InputLength {
		r.madeUp++
		record.HashIDs = append(record.HashIDs, derive(0, r.madeUp))
	}
	return record
}

package api

import (
	"errors"
	"io"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// api is what differs between the two completion routes. Each request has its own.
type api interface {
	// read takes the prompt, the output's length and the wish for log probabilities.
	read(f *fields, tokenizer engine.Tokenizer, into *enginecore.Request)
	// names returns the start of an answer's id, and its object type.
	names(stream bool) (idPrefix, object string)
	// fill puts the next portion of the reply into an answer, or into an event of a stream.
	fill(a *answer, p portion)
	// writeLogprobs writes the value of a choice's logprobs.
	writeLogprobs(w io.Writer, tokens logprobs)
}

// portion is a reply, or in a stream a part of it.
type portion struct {
	text string
	// prompt is set only in the first, and only if the client wants token ids.
	prompt              []kv.Token
	stream, first, last bool
}

// checkEncoded blames the field for a tokenizer's error, unless that has a code of its own.
func checkEncoded(f *fields, key string, err error) {
	if errors.Is(err, engine.ErrTooLong) || errors.Is(err, engine.ErrDown) || errors.Is(err, engine.ErrFailed) {
		f.fail(asAPIError(err))
	}
	f.check(err == nil, key, "%v", err)
}

package host

import (
	"context"
	"fmt"
	"io"

	"github.com/kvhost/kvhost/host/internal/engine/llama"
	"github.com/kvhost/kvhost/host/internal/trace"
)

// Workload says which requests to run, and when.
type Workload struct {
	// Trace is in any format that docs/reference/replay.md lists. Errors call it TraceName.
	// Without it or TraceDir, the workload is the built-in chat.
	Trace     io.Reader
	TraceName string
	// TraceDir is a directory whose files make up a trace together.
	TraceDir string
	// Tokenizer is the path of a GGUF model, for a trace of text. Without one, tokens are estimated.
	Tokenizer string
	// TokensPerID is how many tokens each of the trace's hash ids covers. If it is
	// 0, it is the power of two that fits the trace.
	TokensPerID int
	// Concurrency, if not 0, keeps that many requests in flight, in file order,
	// instead of following timestamps.
	Concurrency int
	// Limit, if not 0, takes only the first requests.
	Limit int
}

// open returns the requests, and a function to call once they have been read.
func (w Workload) open(ctx context.Context, o Options, options trace.Options) (source trace.Source, done func(), err error) {
	var files []trace.File
	if w.Trace != nil {
		files = append(files, trace.File{Name: w.TraceName, Open: func() (io.ReadCloser, error) { return io.NopCloser(w.Trace), nil }})
	}
	if w.TraceDir != "" {
		if files, err = trace.InDirectory(w.TraceDir, options.Assume); err != nil {
			return nil, nil, inputError{err}
		}
	}
	if files == nil {
		return trace.Chat(1), func() {}, nil
	}
	options.TokensPerID = w.TokensPerID
	options.IgnoresTimes = w.Concurrency > 0
	if w.Tokenizer == "" {
		return trace.NewReader(files, options), func() {}, nil
	}
	tokenizer, err := llama.LoadTokenizer(ctx, w.Tokenizer, o.Config.Llama, o.logger())
	if err != nil {
		return nil, nil, startError(ctx, fmt.Errorf("--tokenizer: %w", err))
	}
	options.Tokenizer = tokenizer
	return trace.NewReader(files, options), func() { _ = tokenizer.Close() }, nil
}

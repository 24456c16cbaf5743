package host

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/kvhost/kvhost/host/internal/engine/llama"
	"github.com/kvhost/kvhost/host/internal/trace"
)

// Workload says which requests to run, and when.
type Workload struct {
	// Trace is in any format that docs/replay.md lists. Errors call it TraceName.
	// Without it or TraceDir, the workload is the built-in chat.
	Trace     io.Reader
	TraceName string
	// TraceDir is a directory whose .json and .jsonl files make up a trace together.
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
func (w Workload) open(ctx context.Context, o Options, assume func(string)) (source trace.Source, done func(), err error) {
	var files []trace.File
	if w.Trace != nil {
		files = append(files, trace.File{Name: w.TraceName, Open: func() (io.ReadCloser, error) { return io.NopCloser(w.Trace), nil }})
	}
	if w.TraceDir != "" {
		if files, err = traceFiles(w.TraceDir); err != nil {
			return nil, nil, inputError{err}
		}
	}
	if files == nil {
		return trace.Chat(1), func() {}, nil
	}
	options := trace.Options{TokensPerID: w.TokensPerID, Assume: assume}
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

func traceFiles(dir string) (files []trace.File, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(entry.Name()), ".gz"))
		if (extension == ".json" || extension == ".jsonl") && !strings.HasPrefix(entry.Name(), ".") {
			path := filepath.Join(dir, entry.Name())
			files = append(files, trace.File{Name: path, Open: func() (io.ReadCloser, error) { return os.Open(path) }})
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s: has no .json or .jsonl file", dir)
	}
	return files, nil
}

package replay

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
)

// arrival is a request of the trace.
type arrival struct {
	request     *scheduler.Request
	index, line int
	// at is when it arrives, from the start of the replay.
	at time.Duration
}

// feed reads and hashes requests a little ahead, on a goroutine of its own.
type feed struct {
	arrivals chan *arrival
	next     *arrival
	// readErr is set before arrivals is closed.
	readErr error
}

func startFeed(ctx context.Context, o Options) *feed {
	const ahead = 32
	f := &feed{arrivals: make(chan *arrival, ahead)}
	go func() {
		defer close(f.arrivals)
		var origin time.Duration
		for index := 0; o.Limit == 0 || index < o.Limit; index++ {
			record, err := o.Source.Next()
			if err != nil {
				if !errors.Is(err, io.EOF) {
					f.readErr = err
				}
				return
			}
			if index == 0 {
				origin = record.Timestamp
			}
			// Prefill itself yields a token, so there is always one.
			request := &scheduler.Request{PromptTokens: sdk.Tokens(record.InputLength), MaxTokens: sdk.Tokens(max(record.OutputLength, 1))}
			if scheduler.Fits(o.Config.Scheduler, o.Layout, request.PromptTokens, request.MaxTokens) == nil {
				request.Sequence = o.Layout.NewSequence(record.Tokens(int(request.MaxTokens)), kv.Scope{})
			}
			select {
			case f.arrivals <- &arrival{request: request, index: index, line: record.Line, at: max(record.Timestamp-origin, 0)}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return f
}

// peek returns the next arrival, or nil at the trace's end or when ctx ends.
func (f *feed) peek(ctx context.Context) *arrival {
	if f.next == nil {
		select {
		case f.next = <-f.arrivals:
		case <-ctx.Done():
		}
	}
	return f.next
}

func (f *feed) advance() { f.next = nil }

// err says why peek returned nil, if the trace is at fault.
func (f *feed) err(ctx context.Context) error {
	if ctx.Err() != nil {
		return nil // The reader may still be running.
	}
	return f.readErr
}

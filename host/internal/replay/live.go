package replay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// live is a replay on the wall clock. Each request is a client of serve's engine core.
type live struct {
	options Options
	core    *enginecore.Core
	elapsed time.Duration

	mu    sync.Mutex
	tally *tally
	// refused counts the requests that could never fit, which the core does not see.
	refused int64
}

func newLive(ctx context.Context, o Options, t *tally) (*live, error) {
	core, err := enginecore.New(ctx, enginecore.Options{
		Config: o.Config, Layout: o.Layout, Memory: o.Memory, Target: o.Target, Tokenizer: synthetic.Tokenizer{},
		Engine:  &synthetic.Served{Engine: synthetic.New(o.Config.Model, o.Layout, o.Memory), Pace: o.Config.Replay, Raw: true},
		Instant: o.Config.Replay.TokenMicros == 0,
	})
	return &live{options: o, core: core, tally: t}, err
}

func (l *live) run(ctx context.Context, feed *feed) error {
	stepping, stopStepping := context.WithCancel(ctx)
	var engine, clients sync.WaitGroup
	engine.Go(func() { l.core.Run(stepping) })

	started := time.Now()
	places := make(chan struct{}, l.options.mostInFlight())
	for a := feed.peek(ctx); a != nil; a = feed.peek(ctx) {
		feed.advance()
		arrived, ok := l.awaitTurn(ctx, places, started.Add(a.at))
		if !ok {
			break
		}
		// Submitted here, so that requests queue in the trace's order.
		generation, err := l.submit(a, arrived)
		clients.Go(func() {
			l.await(ctx, a, arrived, generation, err)
			<-places
		})
	}
	clients.Wait()
	l.elapsed = time.Since(started)
	stopStepping()
	engine.Wait()
	return feed.err(ctx)
}

// awaitTurn takes a place for a request, and returns when it counts as having arrived.
func (l *live) awaitTurn(ctx context.Context, places chan<- struct{}, timestamp time.Time) (arrived time.Time, ok bool) {
	select {
	case places <- struct{}{}:
	case <-ctx.Done():
		return time.Time{}, false
	}
	if l.options.Concurrency > 0 {
		return time.Now(), true
	}
	select {
	case <-time.After(time.Until(timestamp)):
		return timestamp, true
	case <-ctx.Done():
		return time.Time{}, false
	}
}

func (l *live) submit(a *arrival, arrived time.Time) (*enginecore.Generation, error) {
	r := a.request
	if r.Sequence == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.refused++
		return nil, scheduler.Fits(l.options.Config.Scheduler, l.options.Layout, r.PromptTokens, r.MaxTokens)
	}
	return l.core.Submit(enginecore.Request{Prompt: r.Sequence.Tokens, MaxTokens: r.MaxTokens, IgnoreEOS: true, Arrived: arrived})
}

func (l *live) await(ctx context.Context, a *arrival, arrived time.Time, generation *enginecore.Generation, err error) {
	var output []kv.Token
	var result *enginecore.Result
	for err == nil && result == nil {
		var pieces []enginecore.Piece
		pieces, result, err = generation.Next(ctx)
		for _, piece := range pieces {
			output = append(output, piece.Token)
		}
	}
	if ctx.Err() != nil || errors.Is(err, enginecore.ErrStopped) {
		err = nil // It was aborted, and has not failed.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if result != nil {
		l.tally.firstTokens.add(result.FirstToken.Sub(arrived))
	}
	l.tally.ended(a, output, err, l.counts())
}

func (l *live) counts() scheduler.Counts {
	counts := l.core.Status().Requests
	counts.Requests += l.refused
	counts.Failed += l.refused
	return counts
}

func (l *live) finish(ctx context.Context) totals {
	l.core.Drain()
	stats := l.core.Connector(statsWait(ctx, l.options.Target.Spec))
	_ = l.core.Close() // It fails only for wrong or leaked blocks, which the report has.
	status := l.core.Status()
	return totals{
		requests: l.counts(), connector: stats, wrongBlocks: status.Engine.WrongBlocks, leakedBlocks: status.HeldBlocks, elapsed: l.elapsed,
	}
}

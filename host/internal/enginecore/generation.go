package enginecore

import (
	"cmp"
	"context"
	"sort"
	"sync"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/sdk"
)

// Request is a prompt and how to continue it.
type Request struct {
	// ID is the one in its reply.
	ID string
	// Prompt is not empty. The core may append to it, but changes nothing.
	Prompt []kv.Token
	Salt   string
	// MaxTokens 0 stands for as many as fit.
	MaxTokens sdk.Tokens
	// MinTokens are generated before the model or a stop string may end the reply.
	MinTokens           sdk.Tokens
	MaxLoad, MaxOffload *sdk.Tokens
	HandOff             scheduler.HandOff
	kv.Attributes
	Sampling engine.Sampling
	// LeastHit is the shortest hit with which it is to be computed at all.
	LeastHit sdk.Tokens
	// Random is set if no client can ask for the same draws again.
	Random bool
	// Stop holds no empty string.
	Stop      []string
	IgnoreEOS bool
	// Arrived is now, unless it is set.
	Arrived time.Time
	// OnToken, if set, is called in the step loop, and must not block.
	OnToken func(first bool)
}

// Piece is a generated token, and the text that has become final with it.
type Piece struct {
	engine.Sample
	Text string
	At   time.Time
}

// Result is how a generation ended.
type Result struct {
	// Stopped is set if a stop string or the model ended it, rather than its length.
	Stopped bool
	// TooFewHits is set if it ended before its first step, for lack of its LeastHit.
	TooFewHits bool
	// Rest is the text that was still held back.
	Rest                                     string
	PromptTokens, CachedTokens, OutputTokens sdk.Tokens
	Started, FirstToken, LastToken           time.Time
	// HandedOff is set if another host can now load a prefiller's whole prompt.
	HandedOff bool
	// PeerAddress is where a decoder's connector can read it, unless the store is shared.
	PeerAddress string
}

// Generation is a request in progress. Its output waits here for its reader, so a
// slow client never holds up a step.
type Generation struct {
	core *Core
	id   string
	// These belong to the core until ended is set.
	request   *scheduler.Request
	sampling  engine.Sampling
	ignoreEOS bool
	minTokens int
	onToken   func(first bool)
	// sample is what the last step drew.
	sample engine.Sample
	text   textFilter
	result Result
	// lostSteps counts the engine's deaths since the request first got to furthest.
	furthest  sdk.Tokens
	lostSteps int
	// handOff is set for a prefiller that has finished.
	handOff *handOff

	mu     sync.Mutex
	pieces []Piece
	ended  bool
	wake   chan struct{}
}

// Submit queues a request, or returns a [scheduler.ErrTooLong]. It hashes the prompt on
// the caller's goroutine. The caller must Close the generation.
func (c *Core) Submit(r Request) (*Generation, error) {
	prompt := sdk.Tokens(len(r.Prompt))
	fits := func(output sdk.Tokens) error {
		return scheduler.Fits(c.options.Config.Scheduler, c.options.Layout, prompt, output)
	}
	if r.MaxTokens == 0 {
		fitting := sort.Search(int(c.options.Config.Scheduler.MaxModelLen), func(n int) bool { return fits(sdk.Tokens(n+1)) != nil })
		r.MaxTokens = max(sdk.Tokens(fitting), r.MinTokens, 1)
	}
	if err := fits(r.MaxTokens); err != nil {
		return nil, err
	}
	g := &Generation{
		core: c, id: r.ID, sampling: r.Sampling, ignoreEOS: r.IgnoreEOS, minTokens: int(r.MinTokens),
		text: textFilter{stops: r.Stop}, onToken: r.OnToken, wake: make(chan struct{}, 1),
		request: &scheduler.Request{
			Sequence:     c.options.Layout.NewSequence(r.Prompt, kv.Scope{Salt: r.Salt}),
			PromptTokens: prompt, MaxTokens: r.MaxTokens, Random: r.Random, MaxLoad: r.MaxLoad, MaxOffload: r.MaxOffload,
			HandOff: r.HandOff, LeastHit: r.LeastHit, Attributes: r.Attributes, Arrived: cmp.Or(r.Arrived, time.Now()),
		},
	}
	c.post(command{duringStep: true, run: func() {
		c.generations[g.request.Sequence] = g
		c.scheduler.Add(g.request)
	}})
	return g, nil
}

// Next waits for more output. With the last of it comes a result or an error.
func (g *Generation) Next(ctx context.Context) ([]Piece, *Result, error) {
	var err error
	select {
	case <-g.wake:
	case <-g.core.stopped:
		err = ErrStopped
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	g.mu.Lock()
	pieces := g.pieces
	ended := g.ended
	g.pieces = nil
	g.mu.Unlock()
	switch {
	case !ended:
		return pieces, nil, err
	case g.request.Err != nil:
		return pieces, nil, g.request.Err
	case g.handOff != nil:
		g.result.PeerAddress = g.core.session.PeerAddress()
		g.result.HandedOff = g.core.awaitHandOff(ctx, g.handOff)
	}
	return pieces, &g.result, nil
}

// Close aborts the request, in whatever state, unless it has ended.
func (g *Generation) Close() {
	g.core.post(command{run: func() { g.core.scheduler.Abort(g.request) }})
}

func (g *Generation) reach(position sdk.Tokens) {
	if position > g.furthest {
		g.furthest = position
		g.lostSteps = 0
	}
}

// nextSampling says how the request's next token is chosen.
func (g *Generation) nextSampling() engine.Sampling {
	output := g.request.Output()
	s := g.sampling
	s.MustGoOn = len(output) < g.minTokens && !g.ignoreEOS
	if s.Penalties != nil {
		penalties := *s.Penalties
		penalties.Prompt = g.request.Sequence.Tokens[:g.request.PromptTokens]
		penalties.Output = output
		s.Penalties = &penalties
	}
	return s
}

// sampled passes on the request's newest token, and reports whether it is the last.
func (g *Generation) sampled(tokenizer engine.Tokenizer) (stop bool) {
	output := g.request.Output()
	g.result.LastToken = time.Now()
	if len(output) == 1 {
		g.result.FirstToken = g.result.LastToken
	}
	if g.onToken != nil {
		g.onToken(len(output) == 1)
	}
	text, ends := tokenizer.Piece(g.sample.Token)
	text, matched := g.text.push(text, len(output) > g.minTokens)
	g.result.Stopped = matched || ends && !g.ignoreEOS
	g.notify(func() { g.pieces = append(g.pieces, Piece{g.sample, text, g.result.LastToken}) })
	return g.result.Stopped
}

func (g *Generation) end() {
	r := g.request
	g.result.TooFewHits = r.TooFewHits
	g.result.Rest = g.text.held
	g.result.PromptTokens = r.PromptTokens
	g.result.CachedTokens = r.LocalHit + r.ExternalHit
	g.result.OutputTokens = r.Sequence.Len() - r.PromptTokens
	g.core.writeReceipt(g)
	g.notify(func() { g.ended = true })
}

func (g *Generation) notify(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

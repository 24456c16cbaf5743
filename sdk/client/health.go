package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// A connector chooses these texts, and they are kept and shown, so they are bounded.
const (
	mostHealthEntries = 256
	longestReason     = 1024
)

var errNoReason = errors.New("the connector gave no reason")

// Failure returns why the call failed or, if only chunks did, why the first of them
// did. It is nil if nothing failed.
func (r Reply) Failure() error {
	first := slices.IndexFunc(r.Results, func(result sdk.Result) bool { return result.Outcome == sdk.Failed })
	if r.Err != nil || first < 0 {
		return r.Err
	}
	reason := errNoReason
	if i := slices.IndexFunc(r.Reasons, func(reason error) bool { return reason != nil }); i >= 0 {
		reason = r.Reasons[i]
	}
	return fmt.Errorf("a chunk failed: %w", reason)
}

// PassReasons hands a child's reasons on to the call that its parent is answering.
func (r Reply) PassReasons(ctx context.Context, chunks []sdk.Chunk) {
	for i, reason := range r.Reasons {
		sdk.FailChunk(ctx, chunks[i].Key, reason)
	}
}

// mergeReasons takes a part's reasons, which are only advice: malformed ones are left out.
func mergeReasons(into *Reply, part *part, reasons []string) {
	if len(reasons) != part.end-part.start {
		return
	}
	for i, reason := range reasons {
		if reason == "" || into.Results[part.start+i].Outcome != sdk.Failed {
			continue
		}
		if into.Reasons == nil {
			into.Reasons = make([]error, len(into.Results))
		}
		into.Reasons[part.start+i] = errors.New(shorten(reason))
	}
}

func shorten(text string) string {
	if len(text) <= longestReason {
		return text
	}
	return strings.ToValidUTF8(text[:longestReason], "") + "..."
}

// Health implements [sdk.HealthReporter] with what the latest reply to Stats said.
func (p *Process) Health() []sdk.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.health)
}

func decodeHealth(encoded []*pb.Health) []sdk.Health {
	var all []sdk.Health
	for _, e := range encoded[:min(len(encoded), mostHealthEntries)] {
		h := sdk.Health{Source: shorten(e.Source), Down: e.Down}
		if e.LastError != nil {
			h.LastError = decodeError(&pb.Error{Class: e.LastError.Class, Message: shorten(e.LastError.Message)})
		} else if e.Down {
			h.LastError = errNoReason
		}
		if e.LastErrorUnixMicros > 0 {
			h.LastErrorAt = time.UnixMicro(e.LastErrorUnixMicros)
		}
		all = append(all, h)
	}
	return all
}

// checkStores fails if the connector has opened although a store of it is down.
func (p *Process) checkStores(ctx context.Context) error {
	if _, err := p.Stats(ctx); err != nil {
		return err
	}
	var problems []error
	for _, h := range p.Health() {
		if h.Down {
			name := strings.TrimSuffix(p.spec.ID+"/"+h.Source, "/")
			problems = append(problems, fmt.Errorf("connector %q: its store is down: %w", name, h.LastError))
		}
	}
	return errors.Join(problems...)
}

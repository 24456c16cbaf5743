package scheduler_test

import (
	"bytes"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// process is one start of a connector that is a map. Its calls stay open until a
// test says how they end.
type process struct {
	*world
	window []byte
	open   []*call
}

type call struct {
	*client.Call
	sent time.Time
	// cancelled is when it was, if it was.
	cancelled time.Time
	// These are for tests to keep the call's fate in.
	hangs bool
	left  float64
}

func (p *process) Window() []byte    { return p.window }
func (p *process) Concurrency() int  { return p.concurrency }
func (p *process) Violations() int64 { return 0 }
func (p *process) Release()          { p.window = nil }

func (p *process) Send(hints []sdk.Chain, calls ...*client.Call) {
	for _, hint := range hints {
		p.watch("hint", hint.ID, hint.Chunks)
	}
	for _, c := range calls {
		p.open = append(p.open, &call{Call: c, sent: p.now})
		p.watch(c.Op.String(), 0, c.Chunks)
	}
}

func (p *process) Cancel(cancelled *client.Call) {
	for _, c := range p.open {
		if c.Call == cancelled {
			c.cancelled = p.now
			p.watch("cancel "+c.Op.String(), 0, c.Chunks)
		}
	}
}

// fault is how the connector treats one chunk, or a whole call.
type fault string

const (
	honest  fault = ""
	errs    fault = "error"   // the whole call fails
	failed  fault = "failed"  // load, store
	missing fault = "missing" // load
	corrupt fault = "corrupt" // load: one bit flips
	short   fault = "short"   // load: half the bytes arrive
	silent  fault = "silent"  // load: success, but nothing is copied
	swapped fault = "swapped" // load: another key's value
	hit     fault = "hit"     // lookup
	pending fault = "pending" // lookup
)

func honestly(int) fault { return honest }

// reply ends an open call, asking faults about each chunk.
func (p *process) reply(c *call, faults func(chunk int) fault) {
	p.open = slices.DeleteFunc(p.open, func(other *call) bool { return other == c })
	results := make([]sdk.Result, len(c.Chunks))
	for n, chunk := range c.Chunks {
		f := faults(n)
		if f == errs {
			c.Done(client.Reply{Err: sdk.ErrUnavailable})
			return
		}
		results[n] = sdk.Result{Outcome: p.serve(c.Op, chunk, f), Source: p.sources[chunk.Key]}
	}
	c.Done(client.Reply{Results: results})
}

func (p *process) serve(op client.Op, chunk sdk.Chunk, f fault) sdk.Outcome {
	slot := chunk.Value
	value, has := p.store[chunk.Key]
	switch {
	case op == client.OpDelete:
		delete(p.store, chunk.Key)
		return sdk.Failed
	case op == client.OpLookup && f == pending:
		return sdk.Pending
	case op == client.OpLookup && (has || f == hit):
		return sdk.Hit
	case op == client.OpLookup:
		return sdk.Miss
	case f == failed:
		return sdk.Failed
	case op == client.OpStore:
		if !has { // as the contract allows, so that only a delete heals a key
			p.store[chunk.Key] = bytes.Clone(slot)
		}
		return sdk.Stored
	case !has || f == missing:
		return sdk.Missing
	}
	switch f {
	case silent:
	case short:
		copy(slot, value[:len(value)/2])
	case swapped:
		client.Gather(sdk.Key{1}, slot, value[:len(value)-16])
	case corrupt:
		copy(slot, value)
		slot[len(slot)/3] ^= 4
	default:
		copy(slot, value)
	}
	return sdk.Loaded
}

package client

import (
	"context"

	"github.com/kvhost/kvhost/sdk"
)

var _ interface {
	sdk.Connector
	sdk.Hinter
	sdk.Resetter
	sdk.TenantDropper
	sdk.Flusher
	sdk.StatsReporter
	sdk.HealthReporter
	sdk.TraitsDeclarer
} = (*Process)(nil)

// do makes one call and waits for its end. When ctx ends the call is cancelled,
// but do still waits, for up to the Grace period, until the slots are safe.
// A call made on behalf of an ordered one is ordered too.
func (p *Process) do(ctx context.Context, op Op, chunks []sdk.Chunk) Reply {
	return p.await(ctx, &Call{Op: op, Chunks: chunks})
}

func (p *Process) await(ctx context.Context, call *Call) Reply {
	ended := make(chan Reply, 1)
	call.Done = func(reply Reply) { ended <- reply }
	if sdk.InOrder(ctx) {
		p.SendInOrder(nil, call)
	} else {
		p.Send(nil, call)
	}
	defer context.AfterFunc(ctx, func() { p.Cancel(call) })()
	reply := <-ended
	reply.PassReasons(ctx, call.Chunks)
	return reply
}

// Lookup implements [sdk.Connector]. Like the other blocking calls, it may return
// up to the [Grace] period after ctx has ended.
func (p *Process) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	return outcomes(p.do(ctx, OpLookup, chunks))
}

// LookupWithSources is Lookup with the source of each hit, if the connector names
// it. Process is no [sdk.Locator], since that would bypass the Lookup of a type
// that embeds it.
func (p *Process) LookupWithSources(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	reply := p.do(ctx, OpLookup, chunks)
	return reply.Results, reply.Err
}

// Load implements [sdk.Connector]. It does not check seals.
func (p *Process) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	reply := p.do(ctx, OpLoad, chunks)
	return reply.Results, reply.Err
}

// Store implements [sdk.Connector]. It always gives one outcome for each chunk.
func (p *Process) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	return outcomes(p.do(ctx, OpStore, chunks))
}

// Delete implements [sdk.Connector].
func (p *Process) Delete(ctx context.Context, keys []sdk.Key) error {
	chunks := make([]sdk.Chunk, len(keys))
	for i, key := range keys {
		chunks[i] = sdk.Chunk{Key: key, Position: sdk.Chunks(i)}
	}
	return p.do(ctx, OpDelete, chunks).Err
}

// Hint implements [sdk.Hinter].
func (p *Process) Hint(chain sdk.Chain) { p.Send([]sdk.Chain{chain}) }

// Reset implements [sdk.Resetter]. If the connector cannot reset, the error
// wraps [errors.ErrUnsupported].
func (p *Process) Reset(ctx context.Context) error { return p.do(ctx, OpReset, nil).Err }

// DropTenant implements [sdk.TenantDropper]. If the connector is none, the error
// wraps [errors.ErrUnsupported].
func (p *Process) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return p.await(ctx, &Call{Op: OpDropTenant, Tenant: tenant}).Err
}

// Flush implements [sdk.Flusher]. A connector that cannot flush has nothing to wait for.
func (p *Process) Flush(ctx context.Context) error {
	if !p.Supports(OpFlush) {
		return nil
	}
	return p.do(ctx, OpFlush, nil).Err
}

// Stats implements [sdk.StatsReporter]. A connector without statistics gives none.
func (p *Process) Stats(ctx context.Context) ([]sdk.Stat, error) {
	if !p.Supports(OpStats) {
		return nil, nil
	}
	reply := p.do(ctx, OpStats, nil)
	return reply.Stats, reply.Err
}

func outcomes(reply Reply) ([]sdk.Outcome, error) {
	if reply.Err != nil {
		return nil, reply.Err
	}
	return sdk.Outcomes(reply.Results), nil
}

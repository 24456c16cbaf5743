package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// Child is a connector that another connector has started, and that is started again
// whenever it dies. It maps the same window, so no byte is copied on the way.
//
// To wrap a connector, embed its Child and write only the methods that differ. The
// wrapper then declares what the child can do, and no more. A call waits for a restart.
type Child struct {
	*supervise.Keeper[*Process]

	mu sync.Mutex
	// counted is the process that gave the latest figures, and earlier has the counts of those before it.
	counted         *Process
	latest, earlier []sdk.Stat
}

var _ interface {
	sdk.Connector
	sdk.Hinter
	sdk.Resetter
	sdk.TenantDropper
	sdk.Flusher
	sdk.StatsReporter
	sdk.HealthReporter
	sdk.TraitsDeclarer
} = (*Child)(nil)

// ChildOptions are for a connector with several children. A wrapper of one leaves them at zero.
type ChildOptions struct {
	// Optional lets the parent open while the child's store is down. The child has no
	// process, and no traits, until a start succeeds.
	Optional bool
	// OnStart, if set, is called with each new process before it gets a call.
	OnStart func(*Process)
}

// StartChild starts a connector under the one that was opened with env. The child has its
// parent's role and timeouts, unless spec sets its own.
func StartChild(ctx context.Context, spec sdk.Spec, env sdk.Env, o ChildOptions) (*Child, error) {
	if spec.Attach != "" {
		return nil, errors.New("attach: a child must be killed before its slots are used again; give a name or a path")
	}
	spec.Role = cmp.Or(spec.Role, env.Role)
	spec.LookupTimeout = cmp.Or(spec.LookupTimeout, env.LookupTimeout)
	spec.JobTimeout = cmp.Or(spec.JobTimeout, env.JobTimeout)
	logger := cmp.Or(env.Logger, hclog.NewNullLogger()).Named(WithDefaults(spec).ID)
	launch := func(ctx context.Context) (*Process, error) {
		p, err := Start(ctx, spec, env)
		if err == nil && o.OnStart != nil {
			o.OnStart(p)
		}
		return p, err
	}
	// At the parent's first start, a child that does not open is a mistake to mend.
	// At a restart it must not cost the other children.
	dispensable := o.Optional && env.Generation != 0
	if dispensable {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, env.JobTimeout)
		defer cancel()
	}
	switch first, err := launch(ctx); {
	case err == nil:
		return &Child{Keeper: supervise.Keep(first, launch, logger)}, nil
	case dispensable || o.Optional && errors.Is(err, sdk.ErrUnavailable):
		logger.Warn("going on without this child until it opens", "cause", err)
		return &Child{Keeper: supervise.RetryAfter(err, launch, logger)}, nil
	default:
		return nil, err
	}
}

// ask makes a call of the running process.
func ask[T any](ctx context.Context, c *Child, call func(*Process) (T, error)) (none T, _ error) {
	p, err := c.Await(ctx)
	if err != nil {
		return none, fmt.Errorf("%w: the child is not running: %w", sdk.ErrUnavailable, cmp.Or(c.Keeper.Health(sdk.Health{}).LastError, err))
	}
	answer, err := call(p)
	if errors.Is(err, sdk.ErrFatal) {
		err = &classError{sdk.ErrUnavailable, err.Error()} // Only the child has to be started again.
	}
	return answer, err
}

func (c *Child) tell(ctx context.Context, call func(*Process) error) error {
	_, err := ask(ctx, c, func(p *Process) (struct{}, error) { return struct{}{}, call(p) })
	return err
}

// Lookup implements [sdk.Connector].
func (c *Child) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	return ask(ctx, c, func(p *Process) ([]sdk.Outcome, error) { return p.Lookup(ctx, chunks) })
}

// LookupWithSources is for a wrapper that is an [sdk.Locator]; see [Process.LookupWithSources].
func (c *Child) LookupWithSources(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	return ask(ctx, c, func(p *Process) ([]sdk.Result, error) { return p.LookupWithSources(ctx, chunks) })
}

// Load implements [sdk.Connector]. The chunks' values must lie in the window.
func (c *Child) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	return ask(ctx, c, func(p *Process) ([]sdk.Result, error) { return p.Load(ctx, chunks) })
}

// Store implements [sdk.Connector]. It gives one outcome for each chunk.
func (c *Child) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	return ask(ctx, c, func(p *Process) ([]sdk.Outcome, error) { return p.Store(ctx, chunks) })
}

// Delete implements [sdk.Connector].
func (c *Child) Delete(ctx context.Context, keys []sdk.Key) error {
	return c.tell(ctx, func(p *Process) error { return p.Delete(ctx, keys) })
}

// Reset implements [sdk.Resetter].
func (c *Child) Reset(ctx context.Context) error {
	return c.tell(ctx, func(p *Process) error { return p.Reset(ctx) })
}

// DropTenant implements [sdk.TenantDropper].
func (c *Child) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return c.tell(ctx, func(p *Process) error { return p.DropTenant(ctx, tenant) })
}

// Flush implements [sdk.Flusher].
func (c *Child) Flush(ctx context.Context) error {
	return c.tell(ctx, func(p *Process) error { return p.Flush(ctx) })
}

// Hint implements [sdk.Hinter].
func (c *Child) Hint(chain sdk.Chain) {
	if p, running := c.Current(); running {
		p.Hint(chain)
	}
}

// Stats implements [sdk.StatsReporter]. Counts carry over restarts, which are counted too.
func (c *Child) Stats(ctx context.Context) ([]sdk.Stat, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, running := c.Current()
	if p != c.counted || !running {
		counts := slices.DeleteFunc(c.latest, func(stat sdk.Stat) bool { return stat.Gauge })
		c.counted, c.latest, c.earlier = p, nil, addCounts(counts, c.earlier...)
	}
	if running {
		latest, err := p.Stats(ctx)
		if err != nil {
			return nil, err
		}
		c.latest = latest
	}
	stats := addCounts(slices.Clone(c.latest), c.earlier...)
	if restarts := c.Restarts(); restarts > 0 {
		stats = addCounts(stats, sdk.Stat{Name: sdk.StatRestarts, Value: int64(restarts)})
	}
	return stats, nil
}

func addCounts(stats []sdk.Stat, counts ...sdk.Stat) []sdk.Stat {
	for _, count := range counts {
		if i := slices.IndexFunc(stats, func(s sdk.Stat) bool { return s.Source == count.Source && s.Name == count.Name }); i >= 0 {
			stats[i].Value += count.Value
		} else {
			stats = append(stats, count)
		}
	}
	return stats
}

// Health implements [sdk.HealthReporter].
func (c *Child) Health() []sdk.Health {
	if p, running := c.Current(); running {
		return p.Health()
	}
	return []sdk.Health{c.Keeper.Health(sdk.Health{})}
}

// Traits implements [sdk.TraitsDeclarer]. It has the child's settings too, for `kvhost check`.
func (c *Child) Traits() sdk.Traits {
	p, _ := c.Current()
	if p == nil {
		return sdk.Traits{}
	}
	traits := p.Traits()
	traits.Children = []map[string]any{p.Settings()}
	return traits
}

// Close stops the child.
func (c *Child) Close() error { return c.Stop() }

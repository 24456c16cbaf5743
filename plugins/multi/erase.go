package multi

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// An erasure is a reset, or the drop of one tenant.
type erasure struct {
	op     client.Op
	tenant sdk.Tenant
	// done completes "the child was ...".
	done        string
	unsupported error
}

var (
	errNoReset   = errors.New("it has no reset; empty its store by hand, or change cache.namespace")
	errNoTenants = fmt.Errorf("%w: it cannot tell tenants apart; purge the whole namespace", sdk.ErrDenied)
)

func (m *multi) Reset(ctx context.Context) error {
	return m.erase(ctx, erasure{op: client.OpReset, done: "reset", unsupported: errNoReset})
}

func (m *multi) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	return m.erase(ctx, erasure{op: client.OpDropTenant, tenant: tenant, done: "cleared of the tenant", unsupported: errNoTenants})
}

// erase tries every child, whatever its circuit breakers say. If any fails, the error
// says what became of each. It has no deadline, since a large store takes long, and
// each try would start from the beginning. The children's statistics show the progress.
func (m *multi) erase(ctx context.Context, e erasure) error {
	m.fence.Raise()
	defer m.fence.Lower()
	m.unfinished.forgetAll()

	errs := each(m.children, func(_ int, c *child) error { return c.erase(ctx, e, m.jobBudget) })
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return nil
	}
	for i, c := range m.children {
		if errs[i] != nil {
			errs[i] = fmt.Errorf("child %q was not %s: %w", c.spec.ID, e.done, errs[i])
		} else {
			errs[i] = fmt.Errorf("child %q was %s", c.spec.ID, e.done)
		}
	}
	return errors.Join(errs...)
}

func (c *child) erase(ctx context.Context, e erasure, startTimeout time.Duration) error {
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	p, err := c.keeper.Await(starting)
	switch {
	case err != nil:
		return errDown
	case !p.Supports(e.op):
		return e.unsupported
	}
	a := attempt{child: c, process: p, op: e.op, tenant: e.tenant}
	return a.call(ctx, nil, math.MaxInt64).Err
}

package multi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

type options struct {
	Connectors []sdk.Spec `json:"connectors" doc:"the children, fastest first; each takes the keys of the top-level connector"`
}

// Plugin returns the multi connector.
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("multi", "Joins the hits of several connectors, and falls back from one to the next.", options{}, open)
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	// Multi keeps nothing, so at the usual pace it would collect after every few jobs.
	debug.SetGCPercent(800)
	m := &multi{
		jobBudget: usable(env.JobTimeout),
		// The operator's timeouts say what is slow: these are 100 ms and 10 ms by default.
		tolerance:       env.JobTimeout / 100,
		lookupTolerance: env.LookupTimeout / 25,
		unfinished:      unfinishedLookups{lifetime: env.LookupTimeout},
	}
	var storing []*child
	for _, spec := range withTimeouts(withIDs(o.Connectors), env) {
		c := newChild(spec, env)
		m.children = append(m.children, c)
		if c.stores {
			storing = append(storing, c)
		}
	}
	if len(storing) > 1 {
		for _, c := range storing {
			c.backlog = newBacklog(len(env.Window), len(storing), m.tolerance, &c.speed)
		}
	}
	err := errors.Join(each(m.children, func(i int, c *child) error {
		if err := c.start(ctx); err != nil {
			return fmt.Errorf("connectors[%d]: %w", i, err)
		}
		return nil
	})...)
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (o options) validate() error {
	if len(o.Connectors) == 0 {
		return errors.New("connectors: list at least one, as in [{name: offloading}]")
	}
	var problems []error
	owners := map[string]int{}
	for i, spec := range o.Connectors {
		if spec.Attach != "" {
			problems = append(problems, fmt.Errorf("connectors[%d].attach: multi must be able to kill a child before it reuses its slots; give a name or a path", i))
		}
		if strings.Contains(spec.ID, "/") {
			problems = append(problems, fmt.Errorf(`connectors[%d].id: %q has a "/", which separates a child from its tiers in reports; choose another`, i, spec.ID))
		}
		if owner, taken := owners[spec.ID]; taken && spec.ID != "" {
			problems = append(problems, fmt.Errorf("connectors[%d].id: %q is also the id of connectors[%d]; choose another", i, spec.ID, owner))
		}
		owners[spec.ID] = i
	}
	return errors.Join(problems...)
}

// withIDs names the children that have no id: "offloading", "offloading-2" and so on.
func withIDs(specs []sdk.Spec) []sdk.Spec {
	taken := map[string]bool{}
	for _, spec := range specs {
		taken[spec.ID] = true
	}
	for i := range specs {
		if specs[i].ID != "" {
			continue
		}
		name := client.WithDefaults(specs[i]).ID
		id := name
		for n := 2; taken[id]; n++ {
			id = fmt.Sprintf("%s-%d", name, n)
		}
		specs[i].ID, taken[id] = id, true
	}
	return specs
}

// withTimeouts fits the children's deadlines inside multi's own. Lookups run side
// by side. A load may try every child in turn, so they share the job's time.
func withTimeouts(specs []sdk.Spec, env sdk.Env) []sdk.Spec {
	budget := usable(env.JobTimeout)
	for i := range specs {
		spec := &specs[i]
		fit := func(key string, timeout *time.Duration, fallback, limit time.Duration) {
			if *timeout > limit {
				env.Logger.Warn("a child's timeout must end before multi's own, so it is lowered; raise multi's to keep it",
					"key", fmt.Sprintf("connectors[%d].%s", i, key), "given", timeout.String(), "used", limit.String())
			}
			*timeout = min(cmp.Or(*timeout, fallback), limit)
		}
		fit("lookup_timeout", &spec.LookupTimeout, env.LookupTimeout*3/4, usable(env.LookupTimeout))
		fit("job_timeout", &spec.JobTimeout, timeoutWithin(budget/time.Duration(len(specs)), env), timeoutWithin(budget, env))
	}
	return specs
}

// usable returns the part of a timeout that leaves time to answer.
func usable(timeout time.Duration) time.Duration { return timeout - timeout/10 }

// timeoutWithin returns the job timeout that, with its grace period, takes up total.
func timeoutWithin(total time.Duration, env sdk.Env) time.Duration {
	return (total - client.Grace(total/2, env)).Truncate(time.Microsecond)
}

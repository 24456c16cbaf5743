package scheduler_test

import (
	"slices"
	"testing"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

func TestStepsAreSplitOnlyWhereARepeatMustBeExact(t *testing.T) {
	for name, c := range map[string]struct {
		random, shared bool
		ends           []sdk.Tokens
	}{
		"alone":          {ends: []sdk.Tokens{8, 12, 15}},
		"random":         {random: true, ends: []sdk.Tokens{15}},
		"beside another": {shared: true, ends: []sdk.Tokens{15}},
	} {
		w := newWorld(withoutConnector(smallConfig()), true, nil)
		if c.shared {
			w.add([]kv.Token{2}, 10, kv.Scope{})
		}
		r := w.add(slices.Repeat([]kv.Token{1}, 15), 1, kv.Scope{})
		r.Random = c.random
		var ends []sdk.Tokens
		for w.scheduler.Unfinished() > 0 {
			step := w.schedule()
			if i := slices.IndexFunc(step.Work, func(work kv.Work) bool { return work.Sequence == r.Sequence }); i >= 0 {
				ends = append(ends, step.Work[i].To)
			}
			w.complete(step)
		}
		if !slices.Equal(ends, c.ends) {
			t.Errorf("%s: steps end at %v, want %v", name, ends, c.ends)
		}
	}
}

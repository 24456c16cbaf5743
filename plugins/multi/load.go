package multi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kvhost/kvhost/plugins/internal/fence"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Load asks each child in turn, slow ones last, for the chunks that are still wanted,
// so one child at a time writes to a slot. Then it repairs the children that fell short.
func (m *multi) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	job := &loadJob{
		multi: m, chunks: chunks, began: time.Now(), deadline: time.Now().Add(m.jobBudget),
		results: slices.Repeat([]sdk.Result{{Outcome: sdk.Missing}}, len(chunks)),
		gaps:    map[*child]gaps{}, mark: m.fence.Mark(),
	}
	defer m.lacking.forget(chunks)
	if err := m.unanimous(job.tryAll(ctx)); err != nil {
		return nil, err
	}
	if len(job.gaps) > 0 {
		each(m.children, func(_ int, c *child) error {
			// The load waits for a refill, so a child that has just proved slow gets none.
			slow := job.lastServer != nil && !sdk.InOrder(ctx) && m.slower(c, job.lastServer)
			return job.repair(ctx, c, !slow)
		})
	}
	return job.results, nil
}

type loadJob struct {
	*multi
	chunks          []sdk.Chunk
	results         []sdk.Result
	began, deadline time.Time
	gaps            map[*child]gaps
	// lastServer is the last child that served a chunk.
	lastServer *child
	mark       fence.Mark
}

// gaps lists, by index, the chunks that a child lacked, had wrong, and could not read.
type gaps struct{ missing, rejected, failed []int }

// tryAll returns each child's error. A child is asked for the chunks that it missed in
// their lookup only if no other child serves them.
func (j *loadJob) tryAll(ctx context.Context) []error {
	order := j.ranked(ctx)
	errs := make([]error, len(order))
	lacked := make([][]int, len(order))
	for n, c := range order {
		if c.loads {
			var mayHave []int
			mayHave, lacked[n] = j.lacking.split(c, j.chunks, j.wanted())
			errs[n] = j.try(ctx, c, mayHave)
		}
	}
	for n, c := range order {
		var served, wanted []int
		for _, i := range lacked[n] {
			if j.results[i].Outcome == sdk.Loaded {
				served = append(served, i)
			} else {
				wanted = append(wanted, i)
			}
		}
		j.addGaps(c, gaps{missing: served})
		errs[n] = cmp.Or(errs[n], j.try(ctx, c, wanted))
	}
	return errs
}

func (j *loadJob) addGaps(c *child, more gaps) {
	if known := j.gaps[c]; len(more.missing)+len(more.rejected)+len(more.failed) > 0 {
		j.gaps[c] = gaps{append(known.missing, more.missing...), append(known.rejected, more.rejected...), append(known.failed, more.failed...)}
	}
}

func (j *loadJob) wanted() []int {
	indexes := make([]int, 0, len(j.results))
	for i, result := range j.results {
		if result.Outcome != sdk.Loaded {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// try loads the wanted chunks from one child. A chunk that no child serves stays
// Missing unless something went wrong with it.
func (j *loadJob) try(ctx context.Context, c *child, wanted []int) error {
	if len(wanted) == 0 {
		return nil
	}
	// The host checks every load again; a check here only buys another try.
	verify := len(j.children) > 1
	results, err := c.load(ctx, pick(j.chunks, wanted), j.deadline)
	if isFailure(err) || errors.Is(err, errBehind) {
		for _, i := range wanted {
			j.results[i].Outcome = sdk.FailChunk(ctx, j.chunks[i].Key, err)
		}
	}
	var lacks gaps
	for n, result := range results {
		i := wanted[n]
		switch chunk := j.chunks[i]; {
		case result.Outcome == sdk.Missing:
			lacks.missing = append(lacks.missing, i)
		case result.Outcome == sdk.Failed:
			j.results[i].Outcome = sdk.Failed
			lacks.failed = append(lacks.failed, i)
		case verify && !sdk.Verify(chunk.Key, chunk.Value):
			j.results[i].Outcome = sdk.FailChunk(ctx, chunk.Key, c.named(errDamaged))
			lacks.rejected = append(lacks.rejected, i)
			c.counts.rejectedChunks.Add(1)
		default:
			j.results[i] = sdk.Result{Outcome: sdk.Loaded, Source: c.source(result.Source)}
			j.lastServer = c
			c.counts.loadedBytes.Add(int64(len(chunk.Value)))
		}
	}
	j.addGaps(c, lacks)
	return err
}

// repair deletes a child's bad copies, and refills it with what later children
// served. The slots are ours only until the job ends, so the job waits for the
// refill, and skips it unless there is time to kill a child that hangs in it.
func (j *loadJob) repair(ctx context.Context, c *child, mayRefill bool) error {
	drop := func(indexes []int) error {
		if len(indexes) == 0 {
			return nil
		}
		return c.delete(ctx, pick(j.chunks, indexes), min(c.spec.JobTimeout, time.Until(j.deadline)))
	}
	served := func(lists ...[]int) []int {
		return slices.DeleteFunc(slices.Sorted(slices.Values(slices.Concat(lists...))), func(i int) bool {
			return j.results[i].Outcome != sdk.Loaded
		})
	}
	lacks := j.gaps[c]
	if err := drop(lacks.rejected); err != nil {
		return err
	}
	refill := served(lacks.missing, lacks.rejected, lacks.failed)
	worstCase := c.spec.JobTimeout + client.Grace(c.spec.JobTimeout, c.env)
	if !mayRefill || !c.stores || len(refill) == 0 || time.Until(j.deadline) < worstCase {
		return nil
	}
	loaded, setLoaded := context.WithCancel(ctx)
	setLoaded()
	return j.unlessOutrun(ctx, loaded, j.began, c, func(ctx context.Context) (err error) {
		j.fence.Pass(j.mark, func() {
			// Some stores keep the first copy, so one that failed goes now that there is a fresh one.
			if err = drop(served(lacks.failed)); err == nil {
				err = c.refill(ctx, pick(j.chunks, refill), j.deadline.Add(-worstCase))
			}
		})
		return err
	})
}

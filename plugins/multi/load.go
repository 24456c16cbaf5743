package multi

import (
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
		chunks: chunks, deadline: time.Now().Add(m.jobBudget),
		results: slices.Repeat([]sdk.Result{{Outcome: sdk.Missing}}, len(chunks)),
		// The host checks every load again; a check here only buys another try.
		verify: len(m.children) > 1,
		gaps:   map[*child]gaps{},
		fence:  &m.fence, mark: m.fence.Mark(),
	}
	var errs []error
	for _, c := range m.ranked(ctx) {
		if wanted := job.wanted(); c.loads && len(wanted) > 0 {
			errs = append(errs, job.try(ctx, c, wanted))
		}
	}
	if err := m.unanimous(errs); err != nil {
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
	chunks   []sdk.Chunk
	results  []sdk.Result
	deadline time.Time
	verify   bool
	gaps     map[*child]gaps
	// lastServer is the last child that served a chunk.
	lastServer *child
	fence      *fence.Fence
	mark       fence.Mark
}

// gaps lists, by index, the chunks that a child lacked and those that it had wrong.
type gaps struct{ missing, rejected []int }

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
		case j.verify && !sdk.Verify(chunk.Key, chunk.Value):
			j.results[i].Outcome = sdk.FailChunk(ctx, chunk.Key, c.named(errDamaged))
			lacks.rejected = append(lacks.rejected, i)
			c.counts.rejectedChunks.Add(1)
		default:
			j.results[i] = sdk.Result{Outcome: sdk.Loaded, Source: c.source(result.Source)}
			j.lastServer = c
			c.counts.loadedBytes.Add(int64(len(chunk.Value)))
		}
	}
	if len(lacks.missing)+len(lacks.rejected) > 0 {
		j.gaps[c] = lacks
	}
	return err
}

// repair deletes a child's bad copies, and refills it with what later children
// served. The slots are ours only until the job ends, so the job waits for the
// refill, and skips it unless there is time to kill a child that hangs in it.
func (j *loadJob) repair(ctx context.Context, c *child, mayRefill bool) error {
	lacks := j.gaps[c]
	if len(lacks.rejected) > 0 {
		timeout := min(c.spec.JobTimeout, time.Until(j.deadline))
		if err := c.delete(ctx, pick(j.chunks, lacks.rejected), timeout); err != nil {
			return err
		}
	}
	refill := slices.DeleteFunc(slices.Concat(lacks.missing, lacks.rejected), func(i int) bool {
		return j.results[i].Outcome != sdk.Loaded
	})
	worstCase := c.spec.JobTimeout + client.Grace(c.spec.JobTimeout, c.env)
	if !mayRefill || !c.stores || len(refill) == 0 || time.Until(j.deadline) < worstCase {
		return nil
	}
	slices.Sort(refill)
	var err error
	j.fence.Pass(j.mark, func() { err = c.refill(ctx, pick(j.chunks, refill), j.deadline.Add(-worstCase)) })
	return err
}

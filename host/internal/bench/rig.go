package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// rig is a session with the connector, and the memory for one size of chunk.
type rig struct {
	Options
	target  connector.Target
	tracker *transfer.Tracker
	session *connector.Session
	memory  memory
	// chunks are those of the round under way. The connector may hold their keys.
	chunks []transfer.Chunk

	mu sync.Mutex
	// failure is the first call that failed.
	failure error
}

// memory stands for a pool: chunks are stored from sources and loaded into destinations.
type memory struct {
	sources, destinations []byte
	size                  int
}

func (m memory) source(i int) kv.Block      { return kv.Block(1 + 2*i) }
func (m memory) destination(i int) kv.Block { return kv.Block(2 + 2*i) }

// Block implements [connector.Memory].
func (m memory) Block(_ int, block kv.Block) []byte {
	side := [...][]byte{m.sources, m.destinations}[(block-1)%2]
	return side[int(block-1)/2*m.size:][:m.size]
}

// Nothing else uses the blocks, so pins need no counting.
func (memory) Pin(int, []kv.Block)   {}
func (memory) Unpin(int, []kv.Block) {}

func openRig(ctx context.Context, target connector.Target, o Options, size sdk.Size) (*rig, error) {
	target.Env.MaxValueBytes, _ = target.Sealer.SlotFor(int(size))
	target.WindowBytes = o.windowBytes(target.Sealer, size)
	r := &rig{Options: o, target: target}
	limits := r.target.TrackerConfig(1)
	limits.LookupTimeout = target.Spec.JobTimeout // A slow lookup is measured, not given up on.
	limits.FixedJobs = o.Jobs
	limits.FixedJobBytes = o.chunksInJob(size, o.chunksInRound(size)) * int(size)

	bytes := o.chunksInRound(size) * int(size)
	r.memory = memory{sources: make([]byte, bytes), destinations: make([]byte, bytes), size: int(size)}
	_, _ = rand.NewChaCha8(randomKey()).Read(r.memory.sources) // so that no store can compress them
	r.tracker = transfer.New(limits, r.memory)
	r.session = connector.New(connector.Options{Tracker: r.tracker, Memory: r.memory, Observe: r.observe})
	return r, r.session.Start(ctx, r.target)
}

func (r *rig) observe(op client.Op, took time.Duration, reply client.Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.failure != nil:
	case took >= r.target.Spec.JobTimeout:
		r.failure = fmt.Errorf("a %v did not end within %v; if the connector is only slow, raise connector.job_timeout", op, r.target.Spec.JobTimeout)
	case reply.Verdict() == client.Failed: // A refusal shows in the shares.
		r.failure = fmt.Errorf("a %v failed: %w", op, reply.Failure())
	}
}

// check returns what has gone wrong so far.
func (r *rig) check(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case r.failure != nil:
		return r.failure
	case r.tracker.Counts.Rejected > 0:
		return errors.New("a load failed: a chunk came back with wrong bytes")
	case r.session.Link() == nil || r.session.Restarts() > 0:
		return errors.New("the connector's process is gone")
	}
	return nil
}

// await pumps until a condition holds, or something goes wrong.
func (r *rig) await(ctx context.Context, done func() bool) error {
	r.session.PumpUntil(ctx, func() bool { return done() || r.check(ctx) != nil })
	return r.check(ctx)
}

// deleteChunks starts deleting the keys of the latest round.
func (r *rig) deleteChunks() {
	for batch := range slices.Chunk(r.chunks, jobChunks) {
		r.tracker.Delete(batch)
	}
}

// close tidies up and stops the connector. Even after an interruption it takes no
// longer than two stop timeouts.
func (r *rig) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), r.target.Spec.StopTimeout)
	defer cancel()
	err := r.tidy(ctx)
	if err != nil {
		err = fmt.Errorf("values may be left in namespace %q: %w", r.target.Env.Namespace, err)
	}
	return errors.Join(err, r.session.Close())
}

func (r *rig) tidy(ctx context.Context) error {
	r.tracker.Pause()
	r.tracker.AbandonLoads()
	r.session.PumpUntil(ctx, r.tracker.Idle)
	plugin, err := r.session.Await(ctx)
	if err != nil {
		return err
	}
	r.session.PumpUntil(ctx, func() bool { return r.session.Link() == connector.Link(plugin) })
	// A reset also removes what the namespace itself takes, such as a directory.
	if plugin.Supports(client.OpReset) && plugin.Flush(ctx) == nil && plugin.Reset(ctx) == nil {
		return nil
	}
	r.mu.Lock()
	r.failure = nil
	r.mu.Unlock()
	r.deleteChunks()
	r.session.PumpUntil(ctx, r.tracker.Idle)
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.failure, ctx.Err())
}

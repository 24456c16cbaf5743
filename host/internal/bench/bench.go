// Package bench times a connector through a connector.Session, as a host uses it: sealed
// stores and verified loads from private memory, beside a plain copy of that memory.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Options says what to measure.
type Options struct {
	// ChunkSizes are KV bytes, without the seal. Each gets a new process of the connector.
	ChunkSizes []sdk.Size
	// WorkingSet is how much one round stores and then loads.
	WorkingSet sdk.Size
	// RoundTime, if not 0, shrinks the working set to what is stored in about that long.
	RoundTime time.Duration
	// Rounds are timed, after one that warms up.
	Rounds int
	// Jobs run at once, and each carries up to JobSize.
	Jobs    int
	JobSize sdk.Size
	// BeforeLoads, if set, runs untimed ahead of each round's loads.
	BeforeLoads func(context.Context) error
	// Progress, if set, is called as each round begins; the warm-up is round 0.
	Progress func(chunkSize sdk.Size, round int)
	// Destructive lets it run on a store where it may evict others' chunks.
	Destructive bool
}

const (
	// roundChunks keeps a round of small chunks short.
	roundChunks = 16 << 10
	// jobChunks is the host's own limit.
	jobChunks = 1024
)

func (o Options) chunksInRound(size sdk.Size) int {
	return int(min(max(o.WorkingSet/size, 1), roundChunks))
}

func (o Options) chunksInJob(size sdk.Size, chunksInRound int) int {
	share := (chunksInRound + o.Jobs - 1) / o.Jobs
	return min(int(max(o.JobSize/size, 1)), jobChunks, share)
}

// windowBytes has room for every job, each way.
func (o Options) windowBytes(sealer client.Sealer, size sdk.Size) int {
	return o.Jobs * o.chunksInJob(size, o.chunksInRound(size)) * transfer.MinWindowBytes(sealer, int(size))
}

// Memory returns the most that this process needs: a source, a destination and a window.
func (o Options) Memory() (bytes float64) {
	for _, size := range o.ChunkSizes {
		bytes = max(bytes, float64(size)*float64(2*o.chunksInRound(size)+2*o.Jobs*o.chunksInJob(size, o.chunksInRound(size))))
	}
	return bytes
}

// ErrStart marks a connector that could not be started or opened.
var ErrStart = errors.New("starting")

// Run times the connector in a random namespace, which it leaves empty. With an
// error the report has the sizes that were finished.
func Run(ctx context.Context, target connector.Target, o Options) (Report, error) {
	target.Spec = client.WithDefaults(target.Spec)
	target.Env.Namespace = "bench-" + strings.ToLower(rand.Text()[:12])
	report := Report{Connector: target.Spec.ID, Namespace: target.Env.Namespace, Rounds: o.Rounds, Jobs: o.Jobs, LookupKeys: lookupKeys, Rows: []Row{}}
	for _, size := range o.ChunkSizes {
		row, err := measure(ctx, target, o, size)
		if err != nil {
			return report, fmt.Errorf("chunks of %v: %w", size, err)
		}
		report.Rows = append(report.Rows, row)
	}
	return report, nil
}

func measure(ctx context.Context, target connector.Target, o Options, size sdk.Size) (_ Row, err error) {
	r, err := openRig(ctx, target, o, size)
	if err != nil {
		return Row{}, fmt.Errorf("%w %w", ErrStart, err)
	}
	defer func() { err = errors.Join(err, r.close()) }()
	count, err := r.fitToTime(ctx, o.chunksInRound(size))
	if err != nil {
		return Row{}, err
	}
	rounds := make([]round, 1+o.Rounds)
	for i := range rounds {
		if o.Progress != nil {
			o.Progress(size, i)
		}
		if rounds[i], err = r.play(ctx, count); err != nil {
			return Row{}, err
		}
	}
	// The first round pays for touching fresh pages, on both sides.
	return summarize(size, count, rounds[1:]), nil
}

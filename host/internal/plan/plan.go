// Package plan sweeps cache sizes and eviction policies over a trace. Each point is
// a scaled-down replay of the trace, through the real scheduler and the real
// offloading connector, which runs inside this process.
//
// Hits depend on which parts of prompts are equal, not on how large they are. A trace
// gives one id for every 512 tokens, say, and tells nothing about what is inside them. So
// a replay can stand in two tokens for those 512, and a few bytes for their 128 MiB of KV.
// The local pool and the cache shrink to match: a cache of 256 GiB becomes one of 2,048
// tiny chunks, and evicts as the real one would.
package plan

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// Options says what to sweep.
type Options struct {
	// Config has the model's true sizes. No pool of those sizes is allocated.
	Config config.Config
	// InBytes is set if those sizes are a real model's. If not, the plan counts tokens.
	InBytes bool
	// KVDtype says which type of KV those sizes are for and why, if they are from a config.json.
	KVDtype string

	Source             trace.Source
	TraceName          string
	Concurrency, Limit int
	// Measured, if set, is filled in as Source is read, and gives what the options leave out.
	Measured *trace.Measured

	// Sizes, if there are none, follow from the trace.
	Sizes    []Size
	Policies []string
	// Speeds, with a prefill rate, add times to the hits.
	Speeds Speeds

	// Offloading, if set, spares each replay a process, which Discovery otherwise finds.
	Offloading *sdk.Plugin
	Discovery  sdk.Discovery
	Logger     hclog.Logger
	// Progress may be nil. It gets how many replays have ended, and the most that will.
	Progress func(done, most int)
}

// SetModel takes a real model's groups, which have no BlockTokens yet.
func (o *Options) SetModel(model config.Model) {
	for i, g := range model.Groups {
		model.Groups[i].BlockTokens = o.Config.Cache.BlockTokens
		if g.Kind == sdk.Recurrent {
			model.Groups[i].BlockTokens = o.Config.Cache.ChunkTokens
		}
	}
	o.Config.Model = model
	o.InBytes = true
}

// FullAttention returns a model of which only the size of a token's KV is known.
func FullAttention(bytesPerToken int) config.Model {
	return config.Model{Groups: []config.Group{{Kind: sdk.Full, BytesPerToken: bytesPerToken}}}
}

// ErrFault marks a replay in which something went wrong. Any other error of [Run]
// lies in the options or the trace.
var ErrFault = errors.New("a replay went wrong")

// Run reads the whole trace, and then sweeps.
func Run(ctx context.Context, o Options) (*Report, error) {
	started := time.Now()
	records, err := readAll(ctx, o)
	if err != nil {
		return nil, err
	}
	assumptions := o.adoptMeasured()
	w, err := newWorkload(o, records)
	if err != nil {
		return nil, err
	}
	o.Config.Cache.ChunkTokens = w.chunkTokens(o.Config)
	layout := kv.NewLayout(o.Config)
	sizes, err := o.chosenSizes(layout)
	if err != nil {
		return nil, err
	}
	if err := o.completeSpeeds(layout); err != nil {
		return nil, err
	}
	timed := o.Speeds.PrefillRate > 0
	if timed {
		o.Config.Replay.TokenMicros = 1e6 / o.Speeds.PrefillRate
	}
	if err := w.shrink(layout); err != nil {
		return nil, err
	}
	s := &sweep{options: o, workload: w, scaled: newScaledConfig(o.Config, layout, w), sizes: sizes}
	if sizes == nil {
		s.sizes = defaultSizes(layout, s.scaled.everything)
	}
	if err := s.run(ctx); err != nil {
		return nil, err
	}
	report := s.report(layout)
	report.Assumptions = assumptions
	report.lacksRate = !timed && o.Speeds.given()
	if timed {
		if err := s.time(ctx, report); err != nil {
			return nil, err
		}
	}
	report.WallSeconds = time.Since(started).Seconds()
	return report, nil
}

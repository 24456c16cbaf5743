package synthetic

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/sdk"
)

// StepTime returns how long a step takes under a cost model.
func StepTime(cost config.Replay, step []kv.Work) time.Duration {
	var tokens sdk.Tokens
	for i := range step {
		tokens += step[i].To - step[i].From
	}
	return time.Duration((cost.StepMicros + float64(tokens)*cost.TokenMicros) * float64(time.Microsecond))
}

// Served is the engine on the wall clock. It writes letters that mean nothing, but
// still depend on every KV byte.
type Served struct {
	Engine *Engine
	// Pace makes each step last at least its StepTime.
	Pace config.Replay
	// Raw leaves tokens as a replay has them, instead of making letters.
	Raw bool

	// released is when the step began. Its audits and poisoning are part of its pace.
	released    time.Time
	wrongBlocks atomic.Int64
}

// fillLogits gives 16 candidates, from the one that the KV selects onwards, the logits
// 0, -1, -2 and so on. No other token is possible.
func fillLogits(logits []float32, selected kv.Token) {
	const alphabet, candidates, meanReplyTokens = "abcdefghijklmnopqrstuvwxyz     ", 16, 256
	for token := range logits {
		logits[token] = float32(math.Inf(-1))
	}
	for rank := range candidates {
		choice := int(selected) + rank
		token := kv.Token(alphabet[choice%len(alphabet)])
		if choice%meanReplyTokens == 0 {
			token = endOfTurn
		}
		logits[token] = max(logits[token], float32(-rank))
	}
}

// Release implements [engine.Engine].
func (s *Served) Release(step *kv.Step) {
	s.released = time.Now()
	s.Engine.Release(step)
	s.wrongBlocks.Store(s.Engine.WrongBlocks)
}

// Run implements [engine.Engine].
func (s *Served) Run(ctx context.Context, step *kv.Step, sampling []engine.Sampling) ([]engine.Sample, error) {
	end := s.released.Add(StepTime(s.Pace, step.Work))
	samples := make([]engine.Sample, len(step.Work))
	var logits [endOfTurn + 1]float32
	for i, selected := range s.Engine.Run(step) {
		samples[i].Token = selected
		if !s.Raw {
			fillLogits(logits[:], selected)
			samples[i] = sampling[i].Sample(logits[:], step.Work[i].To, []kv.Token{endOfTurn})
		}
	}
	s.wrongBlocks.Store(s.Engine.WrongBlocks)
	if left := time.Until(end); left > 0 {
		select {
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
	return samples, nil
}

// Status implements [engine.Engine].
func (s *Served) Status() engine.Status { return engine.Status{WrongBlocks: s.wrongBlocks.Load()} }

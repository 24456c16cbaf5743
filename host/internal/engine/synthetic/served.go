package synthetic

import (
	"context"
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

// logits are those of the candidates, from the one that the KV selects onwards.
var logits = []float32{0, -1, -2, -3, -4, -5, -6, -7, -8, -9, -10, -11, -12, -13, -14, -15}

// Release implements [engine.Engine].
func (s *Served) Release(step *kv.Step) {
	s.released = time.Now()
	s.Engine.Release(step)
	s.wrongBlocks.Store(s.Engine.WrongBlocks)
}

// Run implements [engine.Engine].
func (s *Served) Run(ctx context.Context, step *kv.Step, sampling []engine.Sampling) ([]kv.Token, error) {
	const alphabet, meanReplyTokens = "abcdefghijklmnopqrstuvwxyz     ", 256
	end := s.released.Add(StepTime(s.Pace, step.Work))
	tokens := s.Engine.Run(step)
	for i := 0; i < len(tokens) && !s.Raw; i++ {
		choice := int(tokens[i]) + sampling[i].Draw(logits, step.Work[i].To)
		tokens[i] = kv.Token(alphabet[choice%len(alphabet)])
		if choice%meanReplyTokens == 0 {
			tokens[i] = endOfTurn
		}
	}
	s.wrongBlocks.Store(s.Engine.WrongBlocks)
	if left := time.Until(end); left > 0 {
		select {
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
	return tokens, nil
}

// Status implements [engine.Engine].
func (s *Served) Status() engine.Status { return engine.Status{WrongBlocks: s.wrongBlocks.Load()} }

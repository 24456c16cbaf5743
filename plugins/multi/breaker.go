package multi

import (
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// failureThreshold is how many consecutive failures open a circuit breaker.
const failureThreshold = 3

// breakers holds a child's circuit breakers, one for each kind of call: a child
// that cannot store may still load.
type breakers struct {
	mu   sync.Mutex
	byOp [client.OpStats + 1]supervise.Breaker
}

func newBreakers() *breakers {
	b := &breakers{}
	for op := range b.byOp {
		b.byOp[op] = supervise.Breaker{
			Threshold:  failureThreshold,
			Backoff:    supervise.Backoff{First: 100 * time.Millisecond, Longest: 30 * time.Second},
			CostFactor: 4,
		}
	}
	return b
}

func (b *breakers) isOpen(op client.Op) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byOp[op].IsOpen(time.Now())
}

func (b *breakers) allow(op client.Op) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byOp[op].Allow(time.Now())
}

func (b *breakers) succeed(op client.Op, began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byOp[op].Succeed(began)
}

// fail returns for how long the failure opened the breaker. A costly one always does.
func (b *breakers) fail(op client.Op, began time.Time, costly bool) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if costly {
		return b.byOp[op].Trip(began, time.Now())
	}
	return b.byOp[op].Fail(began, time.Now())
}

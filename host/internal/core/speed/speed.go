// Package speed estimates how long an engine takes to compute, from the steps that it
// has run. The scheduler and the tier set that beside the time of a load.
//
// A step is taken to cost a fixed time, and a time for each prefill token that grows
// with the context before it. Steps that only decode show the first. The rest of a
// longer step's time goes to its tokens, in a bucket for each doubling of the context.
// A bucket that has no measurement borrows from the nearest shorter one, which errs
// towards computing.
package speed

import (
	"math/bits"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

const (
	// firstBucketTokens is the context that the first bucket covers.
	firstBucketTokens = 512
	buckets           = 24
	// LeastTokens is the shortest prefill that counts. Engines are much slower for
	// each token in shorter ones, which says little about a long prompt.
	LeastTokens = 64
	// fadeTokens is how many new tokens halve the weight of what a bucket has seen.
	fadeTokens = 2048
	// mostRise is how many times slower than the estimate one step can count as.
	mostRise = 1.25
)

// Engine is an engine's measured speed. The zero value has measured nothing, and
// says that nothing takes time.
type Engine struct {
	step time.Duration
	// seen counts the prefill tokens that have been measured.
	seen    float64
	prefill [buckets]struct{ tokens, seconds float64 }
}

func bucketOf(position sdk.Tokens) int {
	return min(bits.Len(uint(position/firstBucketTokens)), buckets-1)
}

// Observe takes a step's work and how long it took.
func (e *Engine) Observe(step []kv.Work, took time.Duration) {
	var tokens sdk.Tokens
	for i := range step {
		if n := step[i].To - step[i].From; n > 1 {
			tokens += n
		}
	}
	switch {
	case tokens == 0 && e.step == 0:
		e.step = took
	case tokens == 0:
		// One step that also restored a long hit must not count for much.
		e.step += (min(took, 2*e.step) - e.step) / 8
	default:
		e.step = min(e.step, took)
	}
	if tokens < LeastTokens && (tokens == 0 || e.Measured()) {
		return
	}
	perToken := (took - e.step).Seconds() / float64(tokens)
	for i := range step {
		if n := float64(step[i].To - step[i].From); n > 1 {
			e.record(bucketOf((step[i].From+step[i].To)/2), n, perToken)
		}
	}
}

func (e *Engine) record(index int, tokens, perToken float64) {
	// One stalled step must not make waiting look cheap. The first few are taken as they come.
	if known := e.perToken(index); known > 0 && e.seen >= firstBucketTokens {
		perToken = min(perToken, mostRise*known)
	}
	e.seen += tokens
	bucket := &e.prefill[index]
	kept := fadeTokens / (fadeTokens + tokens)
	bucket.tokens = kept*bucket.tokens + tokens
	bucket.seconds = kept*bucket.seconds + tokens*perToken
	// A shorter context is never slower. This also fades buckets that no step falls into.
	for i := range index {
		shorter := &e.prefill[i]
		shorter.seconds = min(shorter.seconds, shorter.tokens*bucket.seconds/bucket.tokens)
	}
}

// Measured reports whether any prefill has been seen.
func (e *Engine) Measured() bool { return e.seen > 0 }

// Step returns the fixed cost of a step.
func (e *Engine) Step() time.Duration { return e.step }

// PrefillRate returns the tokens a second for a prompt of 4,096; 0 if nothing is measured.
func (e *Engine) PrefillRate() float64 {
	const tokens = 4096
	took := e.Time(0, tokens)
	if took == 0 {
		return 0
	}
	return tokens / took.Seconds()
}

// Time returns how long the tokens [from, to) of a sequence take, without the fixed
// cost of their steps.
func (e *Engine) Time(from, to sdk.Tokens) time.Duration {
	seconds := 0.0
	for from < to {
		bucket := bucketOf(from)
		end := to
		if bucket < buckets-1 {
			end = min(to, firstBucketTokens<<bucket)
		}
		seconds += float64(end-from) * e.perToken(bucket)
		from = end
	}
	return time.Duration(seconds * float64(time.Second))
}

func (e *Engine) perToken(bucket int) float64 {
	for i := bucket; i >= 0; i-- {
		if e.prefill[i].tokens > 0 {
			return e.prefill[i].seconds / e.prefill[i].tokens
		}
	}
	for _, longer := range e.prefill[bucket:] {
		if longer.tokens > 0 {
			return longer.seconds / longer.tokens
		}
	}
	return 0
}

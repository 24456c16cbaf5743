package race

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/sdk"
)

// Course is the stretch of a prompt that computing and loading close from its two ends.
type Course struct {
	Engine      *speed.Engine
	ChunkTokens sdk.Tokens
	// From is how far the request has computed. From To onwards there is nothing left to load.
	From, To sdk.Tokens
	// Arrivals are in order of time. There are none while the request waits for a lookup.
	Arrivals []Arrival
	// Age is how long the lookup or the load has been open.
	Age time.Duration
	// Ahead is how long it would take to compute the requests that wait before this one.
	Ahead time.Duration
	// Unproven is set if the source has yet to show how fast it can go.
	Unproven bool
	// HandOff is set for the decoder of a hand-off, which is there not to prefill.
	HandOff bool
}

// Arrival is a forecast: In so long, everything From a position onwards will have come.
type Arrival struct {
	In   time.Duration
	From sdk.Tokens
}

func (c *Course) lastArrival() time.Duration { return c.Arrivals[len(c.Arrivals)-1].In }

// meetingPoint returns how far to compute for the hit to be whole soonest: From itself if
// waiting is best, and To if the load is of no use.
func (c *Course) meetingPoint() sdk.Tokens {
	if len(c.Arrivals) == 0 {
		return c.From
	}
	computing := func(to sdk.Tokens) time.Duration {
		if to == c.From {
			return 0
		}
		return c.Engine.Step() + c.Engine.Time(c.From, to)
	}
	best := c.To
	soonest := computing(best)
	for _, arrival := range c.Arrivals {
		meeting := max(arrival.From, c.From)
		if whole := max(arrival.In, computing(meeting)); whole <= soonest {
			best = meeting
			soonest = whole
		}
	}
	return best
}

// stop returns the end of a chunk at which to look at the connector again, or 0 if the
// request will be past it all by then. A lookup gets as long again as it has taken so far.
func (c *Course) stop(meeting sdk.Tokens, next time.Duration) sdk.Tokens {
	stop := max(meeting, kv.RoundDown(c.From, c.ChunkTokens)+c.ChunkTokens)
	for len(c.Arrivals) == 0 && stop < c.To && c.Engine.Time(c.From, stop) < c.Age+max(next, 0) {
		stop += c.ChunkTokens
	}
	if stop >= c.To {
		return 0
	}
	return stop
}

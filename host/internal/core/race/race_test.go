package race

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/speed"
	"github.com/kvhost/kvhost/sdk"
)

const (
	ms     = time.Millisecond
	tokens = 1000
)

// engine takes 10 ms for a step and 1 ms for a token.
func engine() *speed.Engine {
	e := &speed.Engine{}
	e.Observe([]kv.Work{{To: 1}}, 10*ms)
	e.Observe([]kv.Work{{To: 500}}, 510*ms)
	return e
}

// load is the outlook of ten chunks that come evenly, from the far end.
func load(whole time.Duration, change func(*Course)) Outlook {
	course := &Course{Engine: engine(), ChunkTokens: 100, To: tokens}
	for n := 1; n <= 10; n++ {
		course.Arrivals = append(course.Arrivals, Arrival{In: whole * time.Duration(n) / 10, From: sdk.Tokens(tokens - 100*n)})
	}
	if change != nil {
		change(course)
	}
	return Outlook{Next: whole / 10, Course: course}
}

func TestDecide(t *testing.T) {
	fresh := Open(engine(), 0, tokens)
	after := func(waited, saved time.Duration) Account {
		return Account{Cold: fresh.Cold, Grace: fresh.Grace, Waited: waited, Saved: saved}
	}
	lateLookup := Outlook{Course: &Course{Engine: engine(), ChunkTokens: 100, To: tokens, Age: 250 * ms}}
	for name, c := range map[string]struct {
		account Account
		outlook Outlook
		want    Decision
	}{
		"a lookup gets a tenth and a step":   {fresh, Outlook{}, Decision{Wait, 110 * ms, 0}},
		"but not if it is known to be late":  {fresh, Outlook{Next: 111 * ms}, Decision{Compute, 0, 0}},
		"an unmeasured engine waits briefly": {Open(&speed.Engine{}, 0, tokens), Outlook{}, Decision{Wait, unmeasuredCredit, 0}},
		"what is delivered earns credit":     {after(300*ms, 250*ms), Outlook{}, Decision{Wait, 60 * ms, 0}},
		"a late lookup gets as long again":   {after(110*ms, 0), lateLookup, Decision{Compute, 0, 300}},
		"a quick load is waited for":         {fresh, load(100*ms, nil), Decision{Wait, 110 * ms, 100}},
		"an even load is met halfway":        {fresh, load(990*ms, nil), Decision{Race, 110 * ms, 500}},
		"a slower one yields to nobody":      {after(0, time.Second), load(1500*ms, nil), Decision{Compute, 0, 600}},
		"a slow load is met further on":      {fresh, load(4*time.Second, nil), Decision{Compute, 0, 800}},
		"a useless load ends no step":        {fresh, load(time.Minute, nil), Decision{Compute, 0, 0}},
		"nor does a spent overdraft":         {after(135*ms, 0), load(time.Second, nil), Decision{Compute, 0, 0}},
		"a new source has a trial":           {fresh, load(time.Second, func(c *Course) { c.Unproven = true }), Decision{Wait, 50 * ms, 500}},
		"a burst is judged as a whole":       {fresh, load(time.Second, func(c *Course) { c.Ahead = 8 * time.Second }), Decision{Wait, 110 * ms, 500}},
		"a decoder races only for others":    {fresh, load(time.Second, func(c *Course) { c.HandOff = true }), Decision{RaceIfInTheWay, 110 * ms, 500}},
	} {
		got := Decide(c.account, c.outlook)
		if got.For = got.For.Round(ms); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestNoForecastLengthensAWait(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	for range 10_000 {
		account := Open(engine(), 0, tokens)
		account.Saved, account.Waited = upTo(time.Second), upTo(time.Second)
		outlook := load(upTo(3*time.Second), func(c *Course) {
			c.Age, c.Ahead, c.Unproven, c.HandOff = upTo(100*ms), upTo(time.Minute), random.IntN(2) == 0, random.IntN(2) == 0
		})
		outlook.Next -= upTo(100 * ms)
		d := Decide(account, outlook)
		if d.Action != Compute && (d.For <= 0 || account.Waited+d.For > 110*ms+account.Saved) {
			t.Fatalf("%+v with %+v", d, account)
		}
	}
}

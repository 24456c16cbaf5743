package client

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// Verdict is what the end of a call says about the store behind it.
type Verdict uint8

// Only Failed counts towards a circuit breaker.
const (
	// Worked means that the store answered, if only that it has nothing.
	Worked Verdict = iota
	// Refused means that the store is in order but kept nothing: it is full, the
	// values are too large, or it declined them.
	Refused
	// Failed means that something went wrong, and no chunk was loaded or stored.
	Failed
)

// Verdict judges the reply. A call that moved some chunks has worked even if others
// failed, since one bad value must not shut out a whole store. [Reply.Failure] says
// why those failed.
func (r Reply) Verdict() Verdict {
	has := func(outcome sdk.Outcome) bool {
		return slices.ContainsFunc(r.Results, func(result sdk.Result) bool { return result.Outcome == outcome })
	}
	switch {
	case sdk.IsRefusal(r.Err):
		return Refused
	case r.Err != nil:
		return Failed
	case has(sdk.Loaded) || has(sdk.Stored):
		return Worked
	case has(sdk.Failed):
		return Failed
	case has(sdk.Declined):
		return Refused
	}
	return Worked
}

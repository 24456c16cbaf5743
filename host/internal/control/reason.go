package control

import (
	"fmt"
	"slices"
)

// Reason says why prompt tokens were computed.
type Reason uint8

// The reasons. [reasons] has the meaning of each.
const (
	NewPrefix Reason = iota
	Evicted
	Expired
	Purged
	Lost
	NotStored
	Declined
	NotRetained
	NoRoom
	TooSlow
	Damaged
	StoreDown
	Off
	TooShort
)

type reasonText struct {
	name string
	// what continues "these tokens", and remedy says what would help, if anything can.
	what, remedy string
}

var reasons = [...]reasonText{
	NewPrefix: {"new", "were not in the store, and this host had not seen them before",
		"A hit is a shared prefix under one cache_salt: put what varies, such as a date or a name, last."},
	Evicted: {"evicted", "were evicted before their reuse",
		"A larger store would keep them: `kvhost record FILE` and `kvhost plan FILE` show how large."},
	Expired: {"expired", "had outlived the store's ttl", "A longer ttl would keep them."},
	Purged:  {"purged", "had been purged", ""},
	Lost:    {"lost", "were in the connector's memory when it was restarted or replaced", "A disk or a remote store outlasts that."},
	NotStored: {"not_stored", "had been computed before, but had not reached the store",
		"If dropped_chunks grows in `kvhost status --json`, raise connector.window or use a faster store."},
	Declined:    {"declined", "had been declined by the connector", "See its options, such as store_threshold, and whether it is full."},
	NotRetained: {"not_retained", "were stored, but not the window or recurrent state to resume there", "A shorter retention interval keeps more of those."},
	NoRoom:      {"no_room", "were in the store, but did not fit the engine's CPU tier", "A larger cpu_bytes_to_use would take them."},
	TooSlow: {"too_slow", "were quicker to compute than to wait for",
		"`kvhost status` has the store's measured speed, and `kvhost plan` the speed that would pay."},
	Damaged:   {"damaged", "came back from the store damaged, and were not used", "Check the store's disk, memory or network."},
	StoreDown: {"store_down", "were needed while a store was down, or was being reloaded or purged", "`kvhost status` has its last error."},
	Off:       {"off", "were computed because loading is off", "`kvhost status` says why."},
	TooShort:  {"too_short", "did not fill a chunk", "Smaller chunks would cover more of each prompt."},
}

// String returns the name that users see.
func (r Reason) String() string { return reasons[r].name }

// MarshalText implements [encoding.TextMarshaler].
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Reason) UnmarshalText(name []byte) error {
	i := slices.IndexFunc(reasons[:], func(text reasonText) bool { return text.name == string(name) })
	if i < 0 {
		return fmt.Errorf("the reason %q is from a newer kvhost", name)
	}
	*r = Reason(i)
	return nil
}

package purge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/control"
)

// report is what a purge has done, and then what it knows to be left.
type report struct{ done, left strings.Builder }

func (r *report) String() string { return r.done.String() + r.left.String() }

func (r *report) say(format string, values ...any) { fmt.Fprintf(&r.done, format+"\n", values...) }

func (r *report) caveat(format string, values ...any) {
	fmt.Fprintf(&r.left, "Not emptied: "+format+"\n", values...)
}

// engineMemory says what each engine keeps by itself, and how to empty that.
var engineMemory = map[string]string{
	"vLLM":    "its prefix cache and its CPU tier. Restart it or, under VLLM_SERVER_DEV_MODE=1, POST /reset_prefix_cache?reset_external=true",
	"LMCache": "its L1 cache, and the prefix cache of each vLLM that uses it. Restart them",
	"SGLang":  "its radix cache, on the device and in host memory. POST /flush_cache, or restart it",
}

func (r *report) engineKeeps(engine string, host control.Client) {
	r.caveat("%s (%v) still has %s.", engine, host, cmp.Or(engineMemory[engine], "its own memory. Restart it"))
}

// purged reports on one connector. counted is set if its tiers have counted all that it held.
func (r *report) purged(what string, purged connector.Purged, counted bool, err error) error {
	shrank := slices.ContainsFunc(purged.Tiers, func(tier connector.PurgedTier) bool { return tier.After < tier.Before })
	switch {
	case err == nil && counted && !shrank:
		r.say("Found no chunks to purge for %s.", strings.Replace(what, " from ", " in ", 1))
		return nil
	case err == nil:
		r.say("Purged %s.", what)
	case len(purged.Tiers) > 0:
		r.say("Tried to purge %s.", what)
	}
	for _, tier := range purged.Tiers {
		r.say("  %q held %s, and now holds %s.", tier.Name, size(tier.Before), size(tier.After))
	}
	if err != nil {
		return fmt.Errorf("could not purge %s: %w", what, err)
	}
	return nil
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

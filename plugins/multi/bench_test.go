package multi

import (
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// BenchmarkOverhead times a lookup and a load of 16 chunks through multi, in turns
// with the same calls made to its first child directly, and reports the ratio.
func BenchmarkOverhead(b *testing.B) {
	child := object{"name": "offloading"}
	for _, size := range []sdk.Size{4 << 10, 2 << 20} {
		for name, children := range map[string][]object{"one_child": {child}, "two_children": {child, child}} {
			b.Run(size.String()+"/"+name, func(b *testing.B) {
				var hosts [2]*host
				for i, spec := range []sdk.Spec{{Name: "offloading"}, multiSpec(children...)} {
					hosts[i] = newHostOfSize(b, 16, int(size))
					hosts[i].startSpec(spec)
					hosts[i].store()
				}
				var spent [2]time.Duration
				for b.Loop() {
					for i, h := range hosts {
						began := time.Now()
						h.lookup()
						results, err := h.Load(b.Context(), h.chunks)
						spent[i] += time.Since(began)
						h.must(err)
						expect(b, "last chunk", results[15].Outcome, sdk.Loaded)
					}
				}
				b.ReportMetric(float64(spent[0].Microseconds())/float64(b.N), "direct-µs")
				b.ReportMetric(float64(spent[1])/float64(spent[0]), "multi/direct")
			})
		}
	}
}

package multi

import (
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk/conformance"
)

func TestConformance(t *testing.T) {
	// The first child is too small for some cases, which then need the fall-back.
	small := object{"name": "offloading", "options": object{"memory": "8MiB"}}
	large := object{"name": "offloading", "options": object{"memory": "20MiB"}}
	conformance.Test(t, conformance.Config{Spec: multiSpec(small, nest(large)), Discovery: discovery(), Pressure: 24 << 20, Search: time.Second, Timeout: 2 * longTimeout})
}

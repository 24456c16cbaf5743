package offloading

import (
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

func TestMain(m *testing.M) { conformance.Main(m, Plugin()) }

func TestConformance(t *testing.T) {
	onDisk := settings{"path": "kv", "size": "32MiB"}
	for name, given := range map[string]settings{
		"memory": {"memory": "32MiB"},
		"disk":   {"memory": 0, "eviction": "lru", "disk": onDisk},
		"direct": {"memory": 0, "disk": settings{"path": "kv", "size": "32MiB", "direct": true}},
		"both":   {"memory": "8MiB", "eviction": "arc", "ttl": "1h", "tenant_share": 0.5, "disk": onDisk},
	} {
		t.Run(name, func(t *testing.T) {
			conformance.Test(t, conformance.Config{Spec: sdk.Spec{Options: given}, Destructive: true, Pressure: 40 << 20, Search: time.Second})
		})
	}
}

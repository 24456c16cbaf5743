package connector

import (
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

func TestOnlyTheLargestTenantsBecomeSeries(t *testing.T) {
	stats := []sdk.Stat{
		{Name: "bytes", Value: 5000, Gauge: true},
		{Name: "tenant_hits", Value: 5000, Tenant: sdk.Tenant{1}},
	}
	for i := 1; i <= 200; i++ {
		for _, source := range []string{"memory", "disk", "disk"} {
			stats = append(stats, sdk.Stat{Source: source, Name: "tenant_bytes", Value: int64(i), Gauge: true, Tenant: sdk.Tenant{byte(i)}})
		}
	}
	kept := map[sdk.Stat]bool{}
	for _, stat := range largestTenants(stats) {
		if kept[stat] || stat.Name != "tenant_bytes" || stat.Value <= 200-sdk.MostTenantStats {
			t.Errorf("%+v was kept", stat)
		}
		kept[stat] = true
	}
	if len(kept) != 2*sdk.MostTenantStats {
		t.Errorf("%d figures were kept, want %d for each source", len(kept), sdk.MostTenantStats)
	}
}

package connector

import (
	"cmp"
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// largestTenants returns the figures that are about tenants, at most
// [sdk.MostTenantStats] of each kind. Any client can make up salts, so the host
// does not rely on the connector to bound them.
func largestTenants(stats []sdk.Stat) []sdk.Stat {
	stats = slices.DeleteFunc(slices.Clone(stats), func(stat sdk.Stat) bool { return stat.Tenant.IsZero() || !stat.Gauge })
	slices.SortStableFunc(stats, func(a, b sdk.Stat) int { return cmp.Compare(b.Value, a.Value) })

	var largest []sdk.Stat
	listed := map[sdk.Stat][]sdk.Tenant{}
	for _, stat := range stats {
		kind := sdk.Stat{Source: stat.Source, Name: stat.Name}
		tenants := listed[kind]
		if len(largest) < mostStats && len(tenants) < sdk.MostTenantStats && !slices.Contains(tenants, stat.Tenant) {
			listed[kind] = append(tenants, stat.Tenant)
			largest = append(largest, stat)
		}
	}
	return largest
}

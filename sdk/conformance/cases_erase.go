package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about resets and tenants.

func (t *trial) needReset() {
	t.skipUnless(t.traits().CanReset, "it did not declare can_reset")
	t.needOwnStore()
}

func resetMany(t *trial) {
	t.needReset()
	all := t.storePages(sdk.Tenant{})
	t.succeed(newCall(opReset))
	t.step = fmt.Sprintf("after %d keys were stored and reset", len(all))
	t.expectAllMissed(all)
}

// storePages stores more keys than one page of a listing holds: 1,000 in S3 and, if
// the connector is quick, the 5,000 of Azure.
func (t *trial) storePages(tenant sdk.Tenant) []*chunk {
	const fewest, most, perRound = 1100, 5500, 550
	t.session() // Its start is not timed.
	var all []*chunk
	for began := time.Now(); len(all) < fewest || len(all) < t.scaled(most) && time.Since(began) < brief; {
		fresh := labelled(tenant, t.equalChunks(perRound, 48))
		t.offer(split(opStore, fresh, keysPerCall)...)
		all = append(all, fresh...)
	}
	t.flush()
	return all
}

// expectAllMissed looks up all that the case has stored, which then needs no deleting.
func (t *trial) expectAllMissed(all []*chunk) {
	lookups := split(opLookup, all, keysPerCall)
	t.succeed(lookups...)
	for _, c := range lookups {
		if slices.Contains(c.reply.Outcomes, pending) {
			c = t.lookup(c.chunks...)
		}
		t.expectOutcomes(c, c.chunks...)
	}
	clear(t.stored)
}

// resetScope resets the namespaces that a careless match would confuse with one
// that holds keys. All are made from the run's own, so they hold nobody's data.
func resetScope(t *trial) {
	t.needReset()
	t.skipUnless(t.traits().Persistent || t.traits().Shared, "it declared neither persistent nor shared, so it holds one namespace")
	team := t.report.Namespace
	spared := team + "/prod:eu"
	neighbours := []string{
		team, team + "/prod", spared + "/1", // above it and below it
		team + "/prod:e", team + "/prod:e*", team + "_prod_eu", team + ".prod.eu", // as a prefix, a pattern or a safe file name
		strings.ToUpper(spared),
	}
	t.reopen(sdk.Both, spared)
	chunks := t.smallChunks(4)
	t.keep(chunks...)

	resetNeighbours := func() {
		for _, neighbour := range neighbours {
			t.reopen(sdk.Both, neighbour)
			t.succeed(newCall(opReset))
		}
	}
	if t.traits().Persistent {
		resetNeighbours()
		t.reopen(sdk.Both, spared)
	} else {
		// The namespace may last only as long as its process.
		t.inAnotherProcess(resetNeighbours)
	}
	t.step = fmt.Sprintf("in the namespace %q, after resets of %q", spared, neighbours)
	t.expectPresent(chunks...)
}

func (t *trial) needTenants() {
	t.skipUnless(t.traits().CanDropTenant, "it did not declare can_drop_tenant")
}

// newTenant returns a label that is nobody else's.
func (t *trial) newTenant() sdk.Tenant {
	key := t.newKey()
	return sdk.Tenant(key[:])
}

func labelled(tenant sdk.Tenant, chunks []*chunk) []*chunk {
	for _, c := range chunks {
		c.tenant = tenant
	}
	return chunks
}

func (t *trial) dropTenant(tenant sdk.Tenant) {
	c := &call{op: opDropTenant, tenant: tenant}
	t.do(c)
	t.skipUnless(!c.failedWith(pb.ErrorClass_ERROR_CLASS_DENIED), "a part of its store cannot drop a tenant: "+c.reply.Error.GetMessage())
	t.expectNoError(c)
}

func tenantWithManyKeys(t *trial) {
	t.needTenants()
	tenant := t.newTenant()
	t.dropTenant(tenant) // If it cannot, skip before the work.
	all := t.storePages(tenant)
	t.dropTenant(tenant)
	t.step = fmt.Sprintf("after a tenant with %d keys was dropped", len(all))
	t.expectAllMissed(all)
}

// tenantFigures stores for more tenants than a connector may report on.
func tenantFigures(t *trial) {
	t.skipUnless(t.traits().CanStats, "it did not declare can_stats")
	t.needTenants()
	var stores []*call
	for range sdk.MostTenantStats + 4 {
		stores = append(stores, newCall(opStore, labelled(t.newTenant(), t.smallChunks(1))...))
	}
	t.keepAll(stores...)
	t.succeed(newCall(opStats))
}

package conformance

import (
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about tenants.

func (t *trial) needTenants() {
	t.skipUnless(t.traits().CanDropTenant, "it did not declare can_drop_tenant")
}

// newTenant returns a label that is nobody else's.
func (t *trial) newTenant() sdk.Tenant { return sdk.Tenant(t.smallChunks(1)[0].key[:]) }

func (t *trial) chunksOf(tenant sdk.Tenant, n int) []*chunk {
	return labelled(tenant, t.smallChunks(n))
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

func tenantDropped(t *trial) {
	t.needTenants()
	tenant := t.newTenant()
	neighbour := tenant
	neighbour[len(neighbour)-1] ^= 1
	flushed := t.chunksOf(tenant, 4)
	unflushed := t.chunksOf(tenant, 8)
	neighbours := t.chunksOf(neighbour, 4)
	unlabelled := t.smallChunks(4)
	for _, chunks := range [][]*chunk{flushed, neighbours, unlabelled} {
		t.roundTrip(chunks...)
	}
	t.succeed(newCall(opStore, unflushed...))

	t.dropTenant(tenant)
	t.step = "after the tenant " + tenant.String() + " was dropped"
	t.expectAbsent(flushed...)
	t.flush()
	t.expectAbsent(unflushed...)
	t.expectPresent(neighbours...)
	t.expectPresent(unlabelled...)

	t.dropTenant(tenant)
	t.roundTrip(flushed...)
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

// tenantScope drops a tenant in a namespace other than the one that holds its chunks.
func tenantScope(t *trial) {
	t.needTenants()
	t.skipUnless(t.traits().Persistent, "it did not declare persistent")
	tenant := t.newTenant()
	chunks := t.chunksOf(tenant, 4)
	t.keep(chunks...)

	t.reopen(sdk.Both, t.report.Namespace+"-other")
	t.dropTenant(tenant)
	t.reopen(sdk.Both, t.report.Namespace)
	t.step = "after its tenant was dropped in another namespace"
	t.expectPresent(chunks...)
}

// tenantDroppedLater has the next process drop what the last one stored.
func tenantDroppedLater(t *trial) {
	t.needTenants()
	t.needOwnProcess()
	t.skipUnless(t.traits().Persistent, "it did not declare persistent")
	tenant := t.newTenant()
	dropped := t.chunksOf(tenant, 4)
	spared := t.chunksOf(t.newTenant(), 4)
	t.keep(dropped...)
	t.keep(spared...)

	t.reopen(sdk.Both, t.report.Namespace)
	t.dropTenant(tenant)
	t.step = "after the next process dropped the tenant " + tenant.String()
	t.expectAbsent(dropped...)
	t.expectPresent(spared...)
}

// tenantFigures stores for more tenants than a connector may report on.
func tenantFigures(t *trial) {
	t.skipUnless(t.traits().CanStats, "it did not declare can_stats")
	t.needTenants()
	var stores []*call
	for range sdk.MostTenantStats + 4 {
		stores = append(stores, newCall(opStore, t.chunksOf(t.newTenant(), 1)...))
	}
	t.keepAll(stores...)

	c := newCall(opStats)
	t.succeed(c)
	tenants := map[string]int{}
	for _, stat := range slices.DeleteFunc(c.reply.Stats, func(stat *pb.Stat) bool { return len(stat.Tenant) == 0 }) {
		figure := fmt.Sprintf("%q of the source %q", stat.Name, stat.Source)
		tenants[figure]++
		switch {
		case len(stat.Tenant) != len(sdk.Tenant{}):
			t.fail(c, "a tenant's label as the host sent it", fmt.Sprintf("%s for a label of %d bytes", figure, len(stat.Tenant)))
		case !stat.Gauge:
			t.fail(c, "a tenant's figure to be a gauge", figure+" as a count")
		case tenants[figure] > sdk.MostTenantStats:
			t.fail(c, fmt.Sprintf("a figure for at most %d tenants", sdk.MostTenantStats), figure+" for more")
		}
	}
}

package offloading

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

var alice, bob = sdk.Tenant{0xa1}, sdk.Tenant{0xb0}

func of(tenant sdk.Tenant, chunks []sdk.Chunk) []sdk.Chunk {
	chunks = slices.Clone(chunks)
	for i := range chunks {
		chunks[i].Tenant = tenant
	}
	return chunks
}

// filesIn lists all that the shards hold: chunks, drafts and labels.
func filesIn(t testing.TB, dir string) []string {
	t.Helper()
	files, err := filepath.Glob(dir + "/kvhost-v1/*/??/*")
	must(t, err)
	return files
}

func unlabelledIn(t testing.TB, dir string) []string {
	files := filesIn(t, dir)
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		return strings.Contains(filepath.Base(file), ".") || slices.Contains(files, file+".tenant")
	})
}

// usage returns the bytes of each tenant that the statistics name.
func (h *host) usage(source string) map[sdk.Tenant]int64 {
	h.t.Helper()
	stats, err := h.Connector.(sdk.StatsReporter).Stats(h.t.Context())
	must(h.t, err)
	usage := map[sdk.Tenant]int64{}
	for _, stat := range stats {
		if stat.Source == source && stat.Name == "tenant_bytes" {
			usage[stat.Tenant] = stat.Value
		}
	}
	return usage
}

func (h *host) dropTenant(tenant sdk.Tenant) {
	h.t.Helper()
	must(h.t, h.Connector.(sdk.TenantDropper).DropTenant(h.t.Context(), tenant))
}

// flood sends many times more than any test has room for, each prompt twice.
func (h *host) flood(tenant sdk.Tenant) {
	for i := range 100 {
		h.serve(of(tenant, prompt(fmt.Sprint(tenant, i/2), 4)))
	}
}

func TestAFloodEvictsOnlyDownToAShare(t *testing.T) {
	for name, c := range map[string]struct {
		share   float64
		flooder sdk.Tenant
		before  int
		after   string
	}{
		"no shares":         {1, bob, 6, "......"},
		"within its share":  {0.5, bob, 6, "######"},
		"with no salt":      {0.5, sdk.Tenant{}, 6, "######"},
		"beyond its share":  {0.5, bob, 16, "########........"},
		"the largest loses": {0, bob, 16, "########........"},
	} {
		t.Run(name, func(t *testing.T) {
			everyTierWith(t, 16, settings{"tenant_share": c.share}, func(t *testing.T, h *host) {
				a := of(alice, prompt("a", c.before))
				h.serve(a)
				want(t, "alone", h.lookup(a), strings.Repeat("#", c.before))
				h.flood(c.flooder)
				want(t, "after the flood", h.lookup(a), c.after)
			})
		})
	}
}

func TestATenantOverItsShareLosesItsOldestPromptsFirst(t *testing.T) {
	h := start(t, settings{"memory_chunks": 8, "eviction": "lru", "tenant_share": 0.5})
	a, old, fresh := of(alice, prompt("a", 2)), of(bob, prompt("old", 3)), of(bob, prompt("fresh", 3))
	h.serve(a)
	h.serve(fresh)
	h.serve(old)
	h.serve(fresh)
	h.serve(of(bob, prompt("new", 2)))
	want(t, "a, old and fresh", h.lookup(a)+" "+h.lookup(old)+" "+h.lookup(fresh), "## #.. ###")
}

func TestSharesProtectWhatAnEarlierProcessStored(t *testing.T) {
	dir := t.TempDir()
	given := settings{"memory": 0, "tenant_share": 0.5, "disk": diskOf(dir, 16)}
	a := of(alice, prompt("a", 6))
	first := start(t, given)
	first.serve(a)
	first.serve(of(bob, prompt("b", 10)))
	first.close()

	second := start(t, given)
	awaitSurvey(t, second, 16)
	want(t, "usage", second.usage("disk")[alice], 6*fileBytes)
	second.flood(bob)
	want(t, "after the flood", second.load(a), "dddddd")
	want(t, "chunks and labels", len(filesIn(t, dir)), 2*16)
}

func TestUsageNamesOnlyTheLargestTenants(t *testing.T) {
	const tenants = 3 * sdk.MostTenantStats
	h := start(t, settings{"disk": diskOf(t.TempDir(), 1000)})
	h.serve(prompt("no salt", 5))
	for i := range tenants {
		h.serve(of(sdk.Tenant{1, byte(i)}, prompt(fmt.Sprint(i), 1+i%3)))
	}
	for source, chunkBytes := range map[string]int64{"memory": valueBytes, "disk": fileBytes} {
		want(t, "tenants", h.stat(source, "tenants"), tenants)
		usage := h.usage(source)
		want(t, "tenants named", len(usage), sdk.MostTenantStats)
		for tenant, bytes := range usage {
			want(t, tenant.String(), bytes, 3*chunkBytes)
		}
	}
}

func TestDroppingATenantLeavesNothingOfIt(t *testing.T) {
	dir := t.TempDir()
	given := settings{"memory_chunks": 4, "disk": diskOf(dir, 100)}
	h, peer := start(t, given), start(t, diskOnly(dir, 100))
	promoted, theirs, b, unsalted := of(alice, prompt("a", 2)), of(alice, prompt("theirs", 2)), of(bob, prompt("b", 2)), prompt("c", 2)
	for _, chunks := range [][]sdk.Chunk{promoted, theirs, b, unsalted} {
		peer.serve(chunks)
	}
	want(t, "promoted", h.serve(promoted)+h.serve(promoted), "ddmm")

	h.dropTenant(alice)
	want(t, "the tenant's", h.lookup(promoted)+h.lookup(theirs)+peer.lookup(theirs), "......")
	want(t, "the others'", h.load(b)+h.load(unsalted), "dddd")
	want(t, "chunks and labels", len(filesIn(t, dir)), 4+2)
	want(t, "bytes counted", h.stat("disk", "bytes"), 4*fileBytes)
	want(t, "its usage", h.usage("memory")[alice]+h.usage("disk")[alice], 0)
}

func TestAFileOfAnOlderVersionGetsItsLabelWhenItIsUsed(t *testing.T) {
	dir := t.TempDir()
	h := start(t, diskOnly(dir, 8))
	loaded, stored := prompt("loaded", 2), prompt("stored", 2)
	h.serve(loaded)
	h.serve(stored)
	want(t, "load", h.load(of(alice, loaded)), "dd")
	want(t, "store", h.store(of(alice, stored)), "##")
	want(t, "usage", h.usage("disk")[alice], 4*fileBytes)
	h.dropTenant(alice)
	want(t, "files", len(filesIn(t, dir)), 0)
}

func TestADropThatMayHaveMissedFilesFails(t *testing.T) {
	dir := t.TempDir()
	h := start(t, diskOnly(dir, 8))
	h.serve(of(alice, prompt("a", 2)))
	frozen := hold(t, namespaceDir(dir)+"/usage")
	dropper := h.Connector.(sdk.TenantDropper)
	must(t, dropper.DropTenant(t.Context(), alice))
	want(t, "files, although a host is frozen", len(filesIn(t, dir)), 0)
	must(t, frozen.Close())

	unlistable := namespaceDir(dir) + "/00"
	must(t, os.Symlink(unlistable, unlistable))
	want(t, "it fails with a shard that cannot be listed", dropper.DropTenant(t.Context(), alice) != nil, true)
}

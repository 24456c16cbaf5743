// Package tenants counts what each tenant holds of one tier, and says who is over
// its share. All chunks without a label together count as one more tenant.
package tenants

import (
	"bytes"
	"cmp"
	"container/heap"
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// Shares says whether a full tier evicts first from a tenant that has more than Each
// of it, a fraction. The zero value treats all chunks alike.
type Shares struct {
	Enforced bool
	Each     float64
}

// Usage is one tier's bytes by tenant. The zero value is empty. It is not safe for
// concurrent use.
type Usage struct {
	total    int64
	accounts map[sdk.Tenant]*account
	ranking  ranking
}

type account struct {
	tenant sdk.Tenant
	bytes  int64
	rank   int // its index in the heap
}

// Add counts bytes for a tenant, or with a negative number takes them off.
func (u *Usage) Add(tenant sdk.Tenant, bytes int64) {
	if bytes == 0 {
		return
	}
	a := u.accounts[tenant]
	if a == nil {
		if u.accounts == nil {
			u.accounts = map[sdk.Tenant]*account{}
		}
		a = &account{tenant: tenant}
		u.accounts[tenant] = a
		heap.Push(&u.ranking, a)
	}
	u.total += bytes
	a.bytes += bytes
	if a.bytes > 0 {
		heap.Fix(&u.ranking, a.rank)
		return
	}
	heap.Remove(&u.ranking, a.rank)
	delete(u.accounts, tenant)
}

// Total returns the bytes of all tenants.
func (u *Usage) Total() int64 { return u.total }

// Over returns the largest tenant, if it has more than its share of the total.
func (u *Usage) Over(shares Shares) (sdk.Tenant, bool) {
	if !shares.Enforced || len(u.ranking) == 0 {
		return sdk.Tenant{}, false
	}
	largest := u.ranking[0]
	return largest.tenant, float64(largest.bytes) > shares.Each*float64(u.total)
}

// Stats returns the number of labelled tenants, and the bytes of the largest.
func (u *Usage) Stats(source string) []sdk.Stat {
	var labelled int64
	var largest []*account
	for _, a := range u.ranking {
		if a.tenant.IsZero() {
			continue
		}
		labelled++
		if i, _ := slices.BinarySearchFunc(largest, a, largerFirst); i < sdk.MostTenantStats {
			largest = slices.Insert(largest[:min(len(largest), sdk.MostTenantStats-1)], i, a)
		}
	}
	stats := []sdk.Stat{{Source: source, Name: "tenants", Value: labelled, Gauge: true}}
	for _, a := range largest {
		stats = append(stats, sdk.Stat{Source: source, Name: "tenant_bytes", Tenant: a.tenant, Value: a.bytes, Gauge: true})
	}
	return stats
}

// largerFirst breaks ties by label, so that the same calls always evict the same chunks.
func largerFirst(a, b *account) int {
	return cmp.Or(cmp.Compare(b.bytes, a.bytes), bytes.Compare(a.tenant[:], b.tenant[:]))
}

// ranking is a heap with the largest account on top.
type ranking []*account

func (r ranking) Len() int           { return len(r) }
func (r ranking) Less(i, j int) bool { return largerFirst(r[i], r[j]) < 0 }

func (r ranking) Swap(i, j int) {
	r[i], r[j] = r[j], r[i]
	r[i].rank = i
	r[j].rank = j
}

func (r *ranking) Push(item any) {
	a := item.(*account)
	a.rank = len(*r)
	*r = append(*r, a)
}

func (r *ranking) Pop() any {
	last := (*r)[len(*r)-1]
	*r = slices.Delete(*r, len(*r)-1, len(*r))
	return last
}

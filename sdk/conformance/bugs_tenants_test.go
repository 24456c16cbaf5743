package conformance_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

const dropTenant = pb.Op_OP_DROP_TENANT

// addTenants makes the reference keep each key's label. A label is one more value,
// so it is flushed, and read by the next process, with the others. It is newer than
// its chunk, and so is evicted later.
func (r *reference) addTenants() {
	r.opened.CanDropTenant = true
	r.after(store, func(j *job) {
		for _, it := range j.items {
			if len(j.Tenant) > 0 {
				r.put(labelKey(it.key), j.Tenant)
			}
		}
	})
	r.handlers[dropTenant] = func(j *job) {
		r.dropLabelled(func(label []byte) bool { return slices.Equal(label, j.Tenant) })
		r.flush(j)
	}
}

func labelKey(key string) string { return "label of " + key }

func (r *reference) dropLabelled(matches func(label []byte) bool) {
	for _, key := range slices.Collect(maps.Keys(r.values)) {
		if label := r.values[labelKey(key)]; label != nil && matches(label) {
			r.drop(key)
			r.drop(labelKey(key))
		}
	}
}

func init() { bugs = append(bugs, bugsWithTenants...) }

var bugsWithTenants = []bug{
	{"drops no tenant", "history/erase", "C30", func(r *reference) {
		r.handlers[dropTenant] = func(*job) {}
	}},
	{"drops everything with a tenant", "history/erase", "C30", func(r *reference) {
		r.handlers[dropTenant] = r.reset
	}},
	{"tells tenants apart by half of their labels", "history/erase", "C30", func(r *reference) {
		r.after(dropTenant, func(j *job) {
			r.dropLabelled(func(label []byte) bool { return slices.Equal(label[:8], j.Tenant[:8]) })
		})
	}},
	{"forgets labels at a restart", "history/restart", "C30", func(r *reference) {
		seen := map[string]bool{}
		r.after(store, func(j *job) { seen[string(j.Tenant)] = true })
		r.handlers[dropTenant] = func(j *job) {
			r.dropLabelled(func(label []byte) bool { return seen[string(label)] && slices.Equal(label, j.Tenant) })
		}
	}},
	{"drops a tenant's first 1,000 keys", "tenants/many", "C30", func(r *reference) {
		r.handlers[dropTenant] = func(j *job) {
			listed := 0
			r.dropLabelled(func(label []byte) bool {
				listed++
				return listed <= 1000 && slices.Equal(label, j.Tenant)
			})
		}
	}},
	{"drops a tenant in every namespace", "history/namespaces", "C30", func(r *reference) {
		r.after(dropTenant, func(j *job) {
			files, _ := filepath.Glob(filepath.Join(filepath.Dir(r.file), "*"))
			for _, file := range files {
				if saved, _ := os.ReadFile(file); r.file != "" && bytes.Contains(saved, j.Tenant) {
					_ = os.Remove(file)
				}
			}
		})
	}},
	{"reports every tenant", "tenants/figures", "C31", func(r *reference) {
		stores := map[string]int64{}
		r.after(store, func(j *job) { stores[string(j.Tenant)]++ })
		r.after(stats, func(j *job) {
			for tenant, n := range stores {
				j.reply.Stats = append(j.reply.Stats, &pb.Stat{Name: "tenant_stores", Tenant: []byte(tenant), Value: n, Gauge: true})
			}
		})
	}},
}

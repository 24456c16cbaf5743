package evict

import "github.com/kvhost/kvhost/sdk"

// Policies mix all tenants in their queues, so finding one tenant's victim there would
// take a search. Instead each node has a twin, in an LRU queue of its tenant's alone.

// TrackTenants makes EvictFrom possible. It must come before the first use.
func (o *Order) TrackTenants() { o.tenants = map[sdk.Tenant]*queue{} }

// Label says whose a held chunk is, if that was not known at its use.
func (o *Order) Label(key sdk.Key, tenant sdk.Tenant) {
	if n := o.nodes[key]; n != nil {
		o.label(n, tenant)
	}
}

func (o *Order) label(n *node, tenant sdk.Tenant) {
	if o.tenants == nil || tenant.IsZero() || tenant == n.twin.tenant {
		return
	}
	o.unlinkTwin(n)
	n.twin.tenant = tenant
	o.linkTwin(n)
}

// EvictFrom removes one tenant's chunk: the policy's victim if that is the tenant's, and
// otherwise the tail of its oldest request. It reports false if the tenant has none.
func (o *Order) EvictFrom(tenant sdk.Tenant) (sdk.Key, bool) {
	own := o.tenants[tenant]
	if own == nil {
		return sdk.Key{}, false
	}
	n := o.victim()
	if n.twin.tenant != tenant {
		n = o.nodes[own.oldest.tail.key]
	}
	return o.evict(n), true
}

type twin struct {
	node
	tenant sdk.Tenant
}

func (o *Order) linkTwin(n *node) {
	if o.tenants == nil {
		return
	}
	if n.twin == nil {
		n.twin = &twin{node: node{key: n.key}}
	}
	own := o.tenants[n.twin.tenant]
	if own == nil {
		own = &queue{}
		o.tenants[n.twin.tenant] = own
	}
	// A visit lists its runs, and the policy must not see those of twins.
	v := n.run.visit
	if v.twin == nil {
		v.twin = &Visit{time: v.time}
	}
	n.twin.position = n.position
	own.push(v.twin, &n.twin.node)
}

func (o *Order) unlinkTwin(n *node) {
	if n.twin == nil {
		return
	}
	n.twin.unlink()
	if o.tenants[n.twin.tenant].nodes == 0 {
		delete(o.tenants, n.twin.tenant)
	}
}

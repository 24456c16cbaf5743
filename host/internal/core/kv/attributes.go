package kv

import (
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Attributes are what a connector learns about the request behind a chunk. The host passes
// them on whole, from the request to the call, and only Label takes them apart.
type Attributes struct {
	// Chain names the request, in its eviction hint and its stores.
	Chain uint64
	// Tenant is the label of its cache salt.
	Tenant sdk.Tenant
	// Peer, if set, is the address of another host's connector that probably has its KV.
	// Whether to ask it is up to the connector.
	Peer string
}

// Label returns a chunk with the attributes that the contract gives it in a call.
func (a Attributes) Label(op client.Op, chunk sdk.Chunk) sdk.Chunk {
	switch op {
	case client.OpLookup:
		chunk.Peer = a.Peer
	case client.OpLoad:
		chunk.Peer, chunk.Tenant = a.Peer, a.Tenant
	case client.OpStore:
		chunk.Chain, chunk.Tenant = a.Chain, a.Tenant
	}
	return chunk
}

package kv

import (
	"crypto/sha256"

	"github.com/kvhost/kvhost/sdk"
)

// TenantOf returns the label of a cache salt, or zero for no salt. It does not depend
// on the model, so one purge erases a tenant from all that share a namespace. Stores
// keep labels, and docs/offloading.md gives the formula: it can never change.
func TenantOf(namespace, salt string) sdk.Tenant {
	if salt == "" {
		return sdk.Tenant{}
	}
	sum := sha256.Sum256([]byte("kvhost tenant\x00" + namespace + "\x00" + salt))
	return sdk.Tenant(sum[:])
}

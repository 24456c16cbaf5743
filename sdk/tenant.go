package sdk

import (
	"context"
	"encoding/hex"
)

// Tenant labels the chunks of the requests that have one cache salt. It is a digest,
// so a connector never learns the salt. The zero value labels all other chunks.
type Tenant [16]byte

// IsZero reports whether t is no tenant's label.
func (t Tenant) IsZero() bool { return t == Tenant{} }

// String returns the label in hexadecimal.
func (t Tenant) String() string { return hex.EncodeToString(t[:]) }

type tenantKey struct{}

// TenantOf returns whose chunk a [KeyStore] is given, from the context of its Put.
func TenantOf(ctx context.Context) Tenant {
	tenant, _ := ctx.Value(tenantKey{}).(Tenant)
	return tenant
}

// MostTenantStats is for how many tenants a source may report one figure.
const MostTenantStats = 32

// TenantDropper drops every chunk of its own namespace that was stored with a
// tenant's label, and no other. The tenant is never zero.
type TenantDropper interface {
	DropTenant(ctx context.Context, tenant Tenant) error
}

package kv

import (
	"crypto/hmac"
	"crypto/sha256"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// TenantOf returns the label of a cache salt, or zero for no salt. It does not depend
// on the model, so one purge erases a tenant from all that share a namespace. Stores
// keep labels, and docs/reference/purge.md gives the formula: it can never change.
func TenantOf(cache config.Cache, salt string) sdk.Tenant {
	if salt == "" {
		return sdk.Tenant{}
	}
	sum := keyedDigest(cache.Secret, []byte("kvhost tenant\x00"+cache.Namespace+"\x00"+salt))
	return sdk.Tenant(sum[:])
}

// keyedDigest is HMAC-SHA256 or, without a secret, SHA-256.
func keyedDigest(secret string, text []byte) digest {
	if secret == "" {
		return sha256.Sum256(text)
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(text)
	return digest(mac.Sum(nil))
}

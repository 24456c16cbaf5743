package client

import (
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// CipherVersion names the layout of encrypted values, as [SealVersion] does that of all.
const CipherVersion = seal.CipherVersion

// Sealer moves KV into and out of the window. The zero value does what [SlotFor], [Gather]
// and [Scatter] do. One with a secret also encrypts and authenticates, in values that
// [sdk.Verify] still accepts.
type Sealer struct{ secret string }

// NewSealer returns the sealer for a secret, which is long and random, or empty for none.
func NewSealer(secret string) Sealer { return Sealer{secret} }

// SlotFor is [SlotFor] for this sealer's values.
func (s Sealer) SlotFor(payload int) (length, alignment int) {
	if s.secret != "" {
		payload = seal.EncryptedBytes(payload)
	}
	return SlotFor(payload)
}

// Gather is [Gather] for this sealer's values.
func (s Sealer) Gather(key sdk.Key, slot []byte, parts ...[]byte) {
	if s.secret == "" {
		seal.Gather(key, slot, parts)
	} else {
		seal.Encrypt(s.secret, key, slot, parts)
	}
}

// Scatter is [Scatter] for this sealer's values. To skip the part at some offset of the
// payload, pass the range of the slot at that offset.
func (s Sealer) Scatter(key sdk.Key, slot []byte, parts ...[]byte) bool {
	if s.secret == "" {
		return seal.Scatter(key, slot, parts)
	}
	return seal.Decrypt(s.secret, key, slot, parts)
}

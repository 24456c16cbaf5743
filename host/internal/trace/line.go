package trace

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
)

// Line is one request of a recording, in Mooncake's format.
type Line struct {
	Timestamp    int64    `json:"timestamp"`
	InputLength  int      `json:"input_length"`
	OutputLength int      `json:"output_length"`
	BlockSize    int      `json:"block_size"`
	HashIDs      []uint64 `json:"hash_ids"`
	// Measured is on the last line of what `kvhost record` writes.
	Measured *Measured `json:"measured,omitempty"`
}

// IDs makes one recording's ids. They are hashes under a key that is never written down,
// so that nobody can test a guess at a prompt against them.
type IDs struct{ key []byte }

// NewIDs draws a key.
func NewIDs() IDs { return IDs{[]byte(rand.Text())} }

// Of returns the id of a block, given the hash of the prefix that it ends.
func (ids IDs) Of(prefix [sha256.Size]byte) uint64 {
	// More bits would be rounded away by tools that read JSON's numbers as floats.
	const idBits = 53
	mac := hmac.New(sha256.New, ids.key)
	mac.Write(prefix[:])
	return binary.LittleEndian.Uint64(mac.Sum(nil)) >> (64 - idBits)
}

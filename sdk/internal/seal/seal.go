// Package seal lays out a stored value: the payload, zero padding, and a seal
// that ties both to the key.
//
// The seal is XXH3-128(key || XXH3-128(payload || padding)), each digest big-endian.
// Changing any of this needs a new Version.
package seal

import (
	"bytes"
	"slices"

	"github.com/zeebo/xxh3"
)

const (
	// Version is part of every key, so that hosts with different seals never
	// reject and delete each other's values.
	Version = 1
	// Bytes is the length of the seal at the end of a value.
	Bytes = 16
	// PageBytes is the alignment of values of LargeBytes or more.
	PageBytes = 4 << 10
	// LargeBytes is the length from which a value is padded to whole pages.
	LargeBytes = 64 << 10

	// stride is small enough to stay in cache between hashing and copying.
	stride = 32 << 10
)

// ValueBytes returns the length of the value that holds a payload.
func ValueBytes(payload int) int {
	n := payload + Bytes
	if n >= LargeBytes {
		n = (n + PageBytes - 1) / PageBytes * PageBytes
	}
	return n
}

// Gather copies parts into value and seals it. The seal comes from the parts,
// so it stays right whatever else writes to value meanwhile.
func Gather(key [32]byte, value []byte, parts [][]byte) {
	var h xxh3.Hasher
	body := slices.Clip(value[:len(value)-Bytes])
	for _, part := range parts {
		for len(part) > 0 {
			n := min(len(part), stride)
			copy(body[:n], part)
			_, _ = h.Write(part[:n])
			body, part = body[n:], part[n:]
		}
	}
	clear(body)
	_, _ = h.Write(padding[:len(body)])
	sum := bind(key, h.Sum128())
	copy(value[len(value)-Bytes:], sum[:])
}

var padding [PageBytes]byte

// Scatter copies value into parts and reports whether the copies match the seal.
// It hashes the copies, so a write to value meanwhile cannot slip past. A part
// may be the very range of value that it stands for, which is then only checked.
func Scatter(key [32]byte, value []byte, parts [][]byte) bool {
	var h xxh3.Hasher
	body := slices.Clip(value[:len(value)-Bytes])
	for _, part := range parts {
		for len(part) > 0 {
			n := min(len(part), stride)
			if &part[0] != &body[0] {
				copy(part, body[:n])
			}
			_, _ = h.Write(part[:n])
			body, part = body[n:], part[n:]
		}
	}
	_, _ = h.Write(body)
	return matches(key, h.Sum128(), value)
}

// Verify checks a value in place.
func Verify(key [32]byte, value []byte) bool {
	return len(value) >= Bytes && matches(key, xxh3.Hash128(value[:len(value)-Bytes]), value)
}

func matches(key [32]byte, body xxh3.Uint128, value []byte) bool {
	sum := bind(key, body)
	return bytes.Equal(sum[:], value[len(value)-Bytes:])
}

func bind(key [32]byte, body xxh3.Uint128) [Bytes]byte {
	var both [len(key) + Bytes]byte
	digest := body.Bytes()
	copy(both[copy(both[:], key[:]):], digest[:])
	return xxh3.Hash128(both[:]).Bytes()
}

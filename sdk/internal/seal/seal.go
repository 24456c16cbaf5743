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
	out := stream{value: value}
	for _, part := range parts {
		out.write(part)
	}
	out.seal(key)
}

// Scatter copies value into parts and reports whether the copies match the seal.
// It hashes the copies, so a write to value meanwhile cannot slip past. A part
// may be the very range of value that it stands for, which is then only checked.
func Scatter(key [32]byte, value []byte, parts [][]byte) bool {
	in := stream{value: value}
	for _, part := range parts {
		in.read(part)
	}
	return in.matches(key)
}

// stream writes or reads a value's payload from its start, and hashes it on the way.
type stream struct {
	value []byte
	done  int
	hash  xxh3.Hasher
}

// rest returns what lies between the bytes so far and the seal.
func (s *stream) rest() []byte { return slices.Clip(s.value[s.done : len(s.value)-Bytes]) }

func (s *stream) write(part []byte) {
	for piece := range slices.Chunk(part, stride) {
		copy(s.rest()[:len(piece)], piece)
		_, _ = s.hash.Write(piece)
		s.done += len(piece)
	}
}

func (s *stream) read(part []byte) {
	for piece := range slices.Chunk(part, stride) {
		if from := s.rest()[:len(piece)]; &piece[0] != &from[0] {
			copy(piece, from)
		}
		_, _ = s.hash.Write(piece)
		s.done += len(piece)
	}
}

var padding [PageBytes]byte

// seal ends a write.
func (s *stream) seal(key [32]byte) {
	s.write(padding[:len(s.rest())])
	sum := bind(key, s.hash.Sum128())
	copy(s.value[s.done:], sum[:])
}

// matches ends a read.
func (s *stream) matches(key [32]byte) bool {
	_, _ = s.hash.Write(s.rest())
	return matches(key, s.hash.Sum128(), s.value)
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

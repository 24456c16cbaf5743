package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"sync"
)

// An encrypted value is an ordinary sealed value, so a connector can still find a
// damaged copy without the secret. Its payload is
//
//	nonce || segment 0 || tag 0 || segment 1 || tag 1 || ...
//
// Each value has an AES-256-GCM key of its own:
//
//	HMAC-SHA256(secret, "kvhost value\0" || key || nonce || length)
//
// with the plain length in 8 bytes, little-endian. That binds the value to its key and its
// length, and lifts GCM's limit of 2^32 random nonces under one key. The nonce is random,
// since two hosts may store different bytes under one key. A segment's GCM nonce is its
// number, little-endian, so segments cannot change places.
//
// Changing any of this needs a new CipherVersion.
const (
	// CipherVersion is part of every key that is derived with a secret.
	CipherVersion = 1

	nonceBytes = 24
	tagBytes   = 16
	// segmentBytes is small enough to stay in cache from the copy to the cipher.
	segmentBytes = 64 << 10
)

// EncryptedBytes returns the length of the payload that holds so many bytes encrypted.
func EncryptedBytes(plain int) int {
	segments := (plain + segmentBytes - 1) / segmentBytes
	return nonceBytes + plain + segments*tagBytes
}

// The cipher never works in the value itself. A connector can write there at any time,
// and GCM reads a segment twice: once to check it, and once to decrypt it.
var scratches = sync.Pool{New: func() any { return new([segmentBytes + tagBytes]byte) }}

// Encrypt is [Gather] for a value that only a holder of the secret can read or make.
func Encrypt(secret string, key [32]byte, value []byte, parts [][]byte) {
	scratch := scratches.Get().(*[segmentBytes + tagBytes]byte)
	defer scratches.Put(scratch)
	plain := newCursor(parts, value)
	out := stream{value: value}

	var nonce [nonceBytes]byte
	_, _ = rand.Read(nonce[:]) // It never fails.
	out.write(nonce[:])
	segments := newSegments(secret, key, nonce, plain.left)
	for plain.left > 0 {
		n := min(plain.left, segmentBytes)
		segment, direct := plain.take(n)
		if !direct {
			segment = scratch[:n]
			plain.copyTo(segment)
		}
		out.write(segments.aead.Seal(scratch[:0], segments.next(), segment, nil))
	}
	out.seal(key)
}

// Decrypt is [Scatter] for what [Encrypt] made. No part is written with bytes that are not authentic.
func Decrypt(secret string, key [32]byte, value []byte, parts [][]byte) bool {
	scratch := scratches.Get().(*[segmentBytes + tagBytes]byte)
	defer scratches.Put(scratch)
	plain := newCursor(parts, value)
	in := stream{value: value}

	var nonce [nonceBytes]byte
	in.read(nonce[:])
	segments := newSegments(secret, key, nonce, plain.left)
	for plain.left > 0 {
		n := min(plain.left, segmentBytes)
		sealed := scratch[:n+tagBytes]
		in.read(sealed)
		segment, direct := plain.take(n)
		if !direct {
			segment = scratch[:n]
		}
		if _, err := segments.aead.Open(segment[:0], segments.next(), sealed, nil); err != nil {
			return false
		}
		if !direct {
			plain.copyFrom(segment)
		}
	}
	return in.matches(key)
}

// segments is the cipher of one value.
type segments struct {
	aead  cipher.AEAD
	count uint64
	nonce [12]byte
}

func newSegments(secret string, key [32]byte, nonce [nonceBytes]byte, length int) *segments {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte("kvhost value\x00"))
	mac.Write(key[:])
	mac.Write(nonce[:])
	mac.Write(binary.LittleEndian.AppendUint64(nil, uint64(length)))
	block, _ := aes.NewCipher(mac.Sum(nil)) // It takes any key of this length,
	aead, _ := cipher.NewGCM(block)         // and this takes AES.
	return &segments{aead: aead}
}

// next returns the GCM nonce of the next segment.
func (s *segments) next() []byte {
	binary.LittleEndian.PutUint64(s.nonce[:], s.count)
	s.count++
	return s.nonce[:]
}

// cursor walks the parts of a plain payload.
type cursor struct {
	parts [][]byte
	// A part that starts at value[done] is skipped, as in Scatter.
	value []byte
	// part is the rest of the current one.
	part       []byte
	skipping   bool
	done, left int
}

func newCursor(parts [][]byte, value []byte) *cursor {
	c := &cursor{parts: parts, value: value}
	for _, part := range parts {
		c.left += len(part)
	}
	return c
}

// current returns the rest of the current part. Some bytes must be left.
func (c *cursor) current() []byte {
	for len(c.part) == 0 {
		c.part, c.parts = c.parts[0], c.parts[1:]
		c.skipping = len(c.part) > 0 && &c.part[0] == &c.value[c.done]
	}
	return c.part
}

func (c *cursor) advance(n int) {
	c.part = c.part[n:]
	c.done += n
	c.left -= n
}

// take passes the next n bytes and returns them, if they lie in one part that is not skipped.
func (c *cursor) take(n int) (_ []byte, direct bool) {
	part := c.current()
	if len(part) < n || c.skipping {
		return nil, false
	}
	c.advance(n)
	return part[:n:n], true
}

func (c *cursor) copyTo(segment []byte) {
	for len(segment) > 0 {
		n := copy(segment, c.current())
		c.advance(n)
		segment = segment[n:]
	}
}

func (c *cursor) copyFrom(segment []byte) {
	for len(segment) > 0 {
		part := c.current()
		n := min(len(part), len(segment))
		if !c.skipping {
			copy(part, segment[:n])
		}
		c.advance(n)
		segment = segment[n:]
	}
}

package kv

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Token is a token id.
type Token = uint32

// Digest names a prefix of a sequence, with everything that its KV depends on.
type Digest [sha256.Size]byte

// Scope is what, beside its tokens, sets one request's KV apart from another's.
type Scope struct {
	// Adapter changes the bytes; Salt changes only who may see them.
	Adapter, Salt string
}

// Sequence is a request's tokens and the SHA-256 chain over them.
type Sequence struct {
	Scope  Scope
	Tokens []Token

	layout *Layout
	// chain[i] covers the first i*hashTokens tokens.
	chain   []Digest
	scratch []byte
}

// NewSequence takes over tokens and hashes them. That is the costly part of
// admitting a request, and any goroutine may do it.
func (l *Layout) NewSequence(tokens []Token, scope Scope) *Sequence {
	s := &Sequence{Scope: scope, Tokens: tokens, layout: l}
	s.chain = make([]Digest, 1, cap(tokens)/int(l.hashTokens)+1)
	s.chain[0] = fields(l.root[:]).text(scope.Adapter).text(scope.Salt).digest()
	s.scratch = make([]byte, sha256.Size+4*l.hashTokens)
	s.extendChain()
	return s
}

// Len returns the number of tokens.
func (s *Sequence) Len() sdk.Tokens { return sdk.Tokens(len(s.Tokens)) }

// Append adds a generated token.
func (s *Sequence) Append(token Token) {
	s.Tokens = append(s.Tokens, token)
	s.extendChain()
}

func (s *Sequence) extendChain() {
	unit := int(s.layout.hashTokens)
	for end := len(s.chain) * unit; end <= len(s.Tokens); end += unit {
		link := append(s.scratch[:0], s.chain[len(s.chain)-1][:]...)
		for _, token := range s.Tokens[end-unit : end] {
			link = binary.LittleEndian.AppendUint32(link, token)
		}
		s.chain = append(s.chain, sha256.Sum256(link))
	}
}

// Digest names the prefix that ends at a block boundary.
func (s *Sequence) Digest(end sdk.Tokens) *Digest { return &s.chain[end/s.layout.hashTokens] }

// Key names a group's chunk, or tail, that ends at a position.
func (s *Sequence) Key(group int, end sdk.Tokens) sdk.Key {
	var buffer [64]byte
	return sdk.Key(fields(append(buffer[:0], s.Digest(end)[:]...)).text("key").number(group).digest())
}

// rootDigest starts every chain. Changing what it covers orphans all stored chunks.
func rootDigest(c config.Config) Digest {
	f := fields(nil).text("kvhost").number(client.SealVersion).
		text(c.Cache.Namespace).text(c.Model.Name).text(c.Model.Revision).
		number(int(c.Cache.BlockTokens)).number(int(c.Cache.ChunkTokens)).number(len(c.Model.Groups))
	for _, g := range c.Model.Groups {
		f = f.text(string(g.Kind)).number(int(g.BlockTokens)).number(g.BytesPerToken).number(int(g.Window)).number(g.StateBytes)
	}
	return f.digest()
}

// fields is an unambiguous encoding: numbers have a fixed width and text carries its length.
type fields []byte

func (f fields) number(n int) fields  { return binary.LittleEndian.AppendUint64(f, uint64(n)) }
func (f fields) text(s string) fields { return append(f.number(len(s)), s...) }
func (f fields) digest() Digest       { return sha256.Sum256(f) }

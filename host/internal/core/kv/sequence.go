package kv

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Token is a token id.
type Token = uint32

const tokenBytes = 4

// BlockHash names a prefix in this process's prefix cache. It is a CBC-MAC under a
// key that never leaves the process, so nobody can aim for a collision, and it
// costs a fraction of a SHA-256 for every block.
type BlockHash struct{ Low, High uint64 }

var blockHashCipher = func() cipher.Block {
	key := make([]byte, aes.BlockSize)
	_, _ = rand.Read(key)          // It never fails.
	block, _ := aes.NewCipher(key) // Nor does this, for a key of that length.
	return block
}()

// Scope is what, beside its tokens, sets one request's KV apart from another's.
type Scope struct {
	// Adapter changes the bytes; Salt changes only who may see them.
	Adapter, Salt string
}

// Sequence is a request's tokens and the names of their prefixes.
type Sequence struct {
	Scope Scope
	// Tenant is the label of the scope's salt.
	Tenant sdk.Tenant
	Tokens []Token

	layout *Layout
	// chain[c] is the SHA-256 chain over the first c chunks, the same in every process.
	chain []digest
	// blockHashes[i] covers the first (i+1)*hashTokens tokens.
	blockHashes []BlockHash
	mac         cipher.BlockMode
	scratch     []byte
}

// NewSequence takes over tokens and hashes them. That is the costly part of
// admitting a request, and any goroutine may do it.
func (l *Layout) NewSequence(tokens []Token, scope Scope) *Sequence {
	start := fields(l.root[:]).text(scope.Adapter).text(scope.Salt).digest()
	s := &Sequence{
		Scope: scope, Tenant: TenantOf(l.cache, scope.Salt), Tokens: tokens, layout: l, chain: []digest{start},
		blockHashes: make([]BlockHash, 0, cap(tokens)/int(l.hashTokens)),
		mac:         cipher.NewCBCEncrypter(blockHashCipher, make([]byte, aes.BlockSize)),
	}
	s.mac.CryptBlocks(start[:], start[:])
	s.extend()
	return s
}

// Len returns the number of tokens.
func (s *Sequence) Len() sdk.Tokens { return sdk.Tokens(len(s.Tokens)) }

// Append adds a generated token.
func (s *Sequence) Append(token Token) {
	s.Tokens = append(s.Tokens, token)
	s.extend()
}

func (s *Sequence) extend() {
	// A batch is long enough to spread the cost of a call, and stays in cache.
	const batchTokens = 1024
	unit := int(s.layout.hashTokens)
	padded := (unit*tokenBytes + aes.BlockSize - 1) / aes.BlockSize * aes.BlockSize
	s.blockHashes = slices.Grow(s.blockHashes, len(s.Tokens)/unit-len(s.blockHashes))
	s.chain = slices.Grow(s.chain, int(s.layout.WholeChunks(s.Len()))+1-len(s.chain))
	for next := len(s.blockHashes) * unit; next+unit <= len(s.Tokens); {
		text := slices.Grow(s.scratch[:0], (min(batchTokens, len(s.Tokens)-next)/unit+1)*padded)
		for limit := min(next+batchTokens, len(s.Tokens)-unit); next <= limit; next += unit {
			text = append(appendTokens(text, s.Tokens[next:next+unit]), make([]byte, padded-unit*tokenBytes)...)
		}
		s.mac.CryptBlocks(text, text)
		s.scratch = text
		for ; len(text) > 0; text = text[padded:] {
			last := text[padded-aes.BlockSize:]
			s.blockHashes = append(s.blockHashes, BlockHash{binary.LittleEndian.Uint64(last), binary.LittleEndian.Uint64(last[8:])})
		}
	}
	for end := sdk.Tokens(len(s.chain)) * s.layout.ChunkTokens; end <= s.Len(); end += s.layout.ChunkTokens {
		s.chain = append(s.chain, s.chunkHash(end))
	}
}

// chunkHash hashes the tokens of the chunk or tail that ends at a position, and then
// the chain before it.
func (s *Sequence) chunkHash(end sdk.Tokens) digest {
	chunk := s.layout.ChunkOf(end)
	tokens := s.Tokens[s.layout.ChunkEnd(chunk-1):end]
	s.scratch = append(appendTokens(s.scratch[:0], tokens), s.chain[chunk][:]...)
	return sha256.Sum256(s.scratch)
}

var littleEndian = binary.NativeEndian.Uint16([]byte{1, 0}) == 1

// appendTokens appends tokens in little-endian order, which is mostly how they lie.
func appendTokens(text []byte, tokens []Token) []byte {
	if littleEndian {
		return append(text, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(tokens))), len(tokens)*tokenBytes)...)
	}
	for _, token := range tokens {
		text = binary.LittleEndian.AppendUint32(text, token)
	}
	return text
}

// BlockHash names the prefix that ends with block i of a group.
func (s *Sequence) BlockHash(group int, i sdk.Blocks) BlockHash {
	return s.blockHashes[int(i+1)*s.layout.Groups[group].hashesPerBlock-1]
}

// SharesPrefix reports whether two sequences are the same up to a position at which a
// hit may end. Both reach it.
func (s *Sequence) SharesPrefix(other *Sequence, end sdk.Tokens) bool {
	last := end/s.layout.hashTokens - 1
	return s.blockHashes[last] == other.blockHashes[last]
}

// Key names a group's chunk, or tail, that ends at a position.
func (s *Sequence) Key(group int, end sdk.Tokens) sdk.Key {
	prefix := s.chain[s.layout.WholeChunks(end)]
	if end%s.layout.ChunkTokens != 0 {
		prefix = s.chunkHash(end)
	}
	var buffer [64]byte
	return sdk.Key(fields(append(buffer[:0], prefix[:]...)).text("key").number(group).digest())
}

// RowKeys names the chunks of another engine, which hashes and names them itself.
type RowKeys struct {
	root  digest
	cache config.Cache
}

// NewRowKeys returns the keys for rows of one length.
func NewRowKeys(cache config.Cache, model, revision string, rowBytes int) RowKeys {
	// Version 1 of the keys describes a row as a chunk of one token.
	return RowKeys{cache: cache, root: rootDigest(config.Config{
		Model: config.Model{Name: model, Revision: revision, Groups: []config.Group{{Kind: sdk.Full, BlockTokens: 1, BytesPerToken: rowBytes}}},
		Cache: config.Cache{Namespace: cache.Namespace, Secret: cache.Secret, BlockTokens: 1, ChunkTokens: 1},
	})}
}

// Key wraps the engine's name for a chunk.
func (k RowKeys) Key(name string) sdk.Key {
	return sdk.Key(fields(k.root[:]).text("wrapped").text(name).digest())
}

// Tenant returns the label of a cache salt.
func (k RowKeys) Tenant(salt string) sdk.Tenant { return TenantOf(k.cache, salt) }

type digest [sha256.Size]byte

// rootDigest starts every chain. Changing what it covers orphans all stored chunks.
// With a secret nobody else knows the root, and so nobody can derive a key from a prompt.
func rootDigest(c config.Config) digest {
	f := fields(nil).text("kvhost").number(client.SealVersion).
		text(c.Cache.Namespace).text(c.Model.Name).text(c.Model.Revision).
		number(int(c.Cache.BlockTokens)).number(int(c.Cache.ChunkTokens)).number(len(c.Model.Groups))
	for _, g := range c.Model.Groups {
		f = f.text(string(g.Kind)).number(int(g.BlockTokens)).number(g.BytesPerToken).number(int(g.Window)).number(g.StateBytes)
	}
	if c.Cache.Secret != "" {
		f = f.number(client.CipherVersion)
	}
	return keyedDigest(c.Cache.Secret, f)
}

// fields is an unambiguous encoding: numbers have a fixed width and text carries its length.
type fields []byte

func (f fields) number(n int) fields  { return binary.LittleEndian.AppendUint64(f, uint64(n)) }
func (f fields) text(s string) fields { return append(f.number(len(s)), s...) }
func (f fields) digest() digest       { return sha256.Sum256(f) }

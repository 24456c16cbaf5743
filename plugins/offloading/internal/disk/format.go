package disk

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// The format is described in docs/reference/offloading.md. Any change to a kind of file needs a new
// directory, so that hosts of different versions leave each other's files alone.
const (
	formatDir   = "kvhost-v1"
	magic       = "kvhost01"
	usageFile   = "usage"
	draftSuffix = ".tmp"
	labelSuffix = ".tenant"
	trashSuffix = ".trash"
	probeSuffix = ".probe"
	shards      = 256

	// blockBytes is the unit in which files count against the size.
	blockBytes = 4096
)

// layout names and frames the files of one namespace.
type layout struct{ dir, namespace string }

func newLayout(path, namespace string) layout {
	digest := sha256.Sum256([]byte(namespace))
	return layout{dir: filepath.Join(path, formatDir, hex.EncodeToString(digest[:16])), namespace: namespace}
}

func shardOf(key sdk.Key) int { return int(key[0]) }

func (l layout) shardDir(shard int) string { return fmt.Sprintf("%s/%02x", l.dir, shard) }

func (l layout) path(key sdk.Key) string { return l.shardDir(shardOf(key)) + "/" + key.String() }

// parseName recognises the names of chunks and of their drafts.
func parseName(name string) (key sdk.Key, draft, ok bool) {
	digits, _, dotted := strings.Cut(name, ".")
	decoded, _ := hex.DecodeString(digits) // Anything but a key fails the comparison below.
	copy(key[:], decoded)
	draft = strings.HasSuffix(name, draftSuffix)
	return key, draft, key.String() == digits && dotted == draft
}

// trailer returns what follows a value in its file. Coming last, it leaves the
// value aligned, and is the first thing that a truncated file loses.
func (l layout) trailer(key sdk.Key, valueBytes int64) []byte {
	b := append([]byte(l.namespace), key[:]...)
	b = binary.LittleEndian.AppendUint64(b, uint64(valueBytes))
	b = binary.LittleEndian.AppendUint32(b, uint32(len(l.namespace)))
	return append(b, magic...)
}

func (l layout) trailerBytes() int64 {
	return int64(len(l.namespace) + len(sdk.Key{}) + 8 + 4 + len(magic))
}

// footprint returns what a file of this length counts against the size.
func footprint(fileBytes int64) int64 { return (fileBytes + blockBytes - 1) / blockBytes * blockBytes }

package disk

import (
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// A chunk's tenant is the target of a symbolic link beside its file. That leaves the
// file as every version reads it, takes no block of the disk, and appears whole or not
// at all. A label is made before its file and removed after it, so whenever a process
// dies, no tenant's chunk is without one. A survey removes those that are left over.

func (l layout) labelPath(key sdk.Key) string { return l.path(key) + labelSuffix }

// parseLabelName recognises the name of a chunk's label.
func parseLabelName(name string) (sdk.Key, bool) {
	stem, isLabel := strings.CutSuffix(name, labelSuffix)
	if !isLabel {
		return sdk.Key{}, false
	}
	key, draft, ours := parseName(stem)
	return key, ours && !draft
}

// label records whose a chunk is. Loads do it too, for the files of older versions.
func (t *Tier) label(chunk sdk.Chunk) error {
	if chunk.Tenant.IsZero() {
		return nil
	}
	t.index.label(chunk.Key, chunk.Tenant)
	// A key has only ever one tenant, so a label that is there already is right.
	if err := os.Symlink(chunk.Tenant.String(), t.labelPath(chunk.Key)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (l layout) readLabel(key sdk.Key) (tenant sdk.Tenant, err error) {
	target, err := os.Readlink(l.labelPath(key))
	decoded, _ := hex.DecodeString(target) // A damaged label is nobody's.
	copy(tenant[:], decoded)
	return tenant, err
}

// DropTenant removes a tenant's files, whichever host wrote them.
func (t *Tier) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	if t.noticeReset() {
		return nil
	}
	var failures error
	err := t.eachShard(ctx, func(u *usage, shard int) {
		failures = errors.Join(failures, t.surveyDropping(u, shard, tenant))
	})
	return errors.Join(err, failures)
}

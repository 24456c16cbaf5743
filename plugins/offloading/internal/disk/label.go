package disk

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// A chunk's tenant is the target of a symbolic link beside its file. That leaves the
// file as every version reads it, takes no block of the disk, and appears whole or not
// at all. A label is made before its file and removed after it, so whenever a process
// dies, no tenant's chunk is without one. A survey removes those that are left over.
// Nothing locks a writer against a remover, so each looks again when it is done.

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
	if err := t.fs.Symlink(chunk.Tenant.String(), t.labelPath(chunk.Key)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (t *Tier) readLabel(key sdk.Key) (tenant sdk.Tenant, err error) {
	target, err := t.fs.Readlink(t.labelPath(key))
	decoded, _ := hex.DecodeString(target) // A damaged label is nobody's.
	copy(tenant[:], decoded)
	return tenant, err
}

// removeLabel follows the removal of a chunk's file. If another store has put the file
// back by the time that the label is gone, the label is put back too.
func (t *Tier) removeLabel(key sdk.Key) error {
	tenant, err := t.readLabel(key)
	if err == nil {
		err = t.fs.Remove(t.labelPath(key))
	}
	if err != nil {
		return unlessAbsent(err)
	}
	if _, err := afresh(t, t.path(key), t.fs.Lstat); isAbsent(err) {
		return nil
	}
	return t.label(sdk.Chunk{Key: key, Tenant: tenant})
}

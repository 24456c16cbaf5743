package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
	"github.com/kvhost/kvhost/sdk"
)

// maxLookups bounds the threads that a hung disk can trap.
const maxLookups = 16

// Lookup asks the directory for each chunk, and marks those that it finds as
// used. What it has not reached when ctx ends is Pending.
func (t *Tier) Lookup(ctx context.Context, v Visit, chunks []sdk.Chunk) []sdk.Outcome {
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Pending}, len(chunks))
	select {
	case t.lookupTurns <- struct{}{}:
	case <-ctx.Done():
		return outcomes
	}
	answers := make([]atomic.Uint32, len(chunks))
	answered, ended := make(chan struct{}), make(chan struct{})
	t.openLookups.Store(ended, nil)
	go func() {
		defer func() {
			t.openLookups.Delete(ended)
			close(ended)
			<-t.lookupTurns
		}()
		files := t.find(ctx, chunks, answers)
		for i, info := range files {
			if info != nil {
				t.use(v, chunks[i], info)
			}
		}
		close(answered)
		// Each of these is a write, which a request should not wait for.
		Spread(context.Background(), len(files), 1, mostMetadataCalls, func(i int) {
			if files[i] != nil {
				t.touch(v, chunks[i], files[i])
			}
		})
	}()
	select {
	case <-answered:
	case <-ctx.Done():
	}
	for i := range answers {
		if answer := answers[i].Load(); answer != 0 {
			outcomes[i] = sdk.Outcome(answer)
		}
	}
	return outcomes
}

// find returns the file of each chunk that is a hit. It sets answers as it goes.
func (t *Tier) find(ctx context.Context, chunks []sdk.Chunk, answers []atomic.Uint32) []fs.FileInfo {
	files := make([]fs.FileInfo, len(chunks))
	var troubled atomic.Bool
	Spread(ctx, len(chunks), 1, mostMetadataCalls, func(i int) {
		info, err := t.look(chunks[i].Key)
		if err != nil {
			troubled.Store(true)
			t.failed(lookingUp, err)
		}
		if files[i] = info; info != nil {
			answers[i].Store(uint32(sdk.Hit))
		} else {
			answers[i].Store(uint32(sdk.Miss))
		}
	})
	if !troubled.Load() {
		t.monitor.Record(lookingUp, nil)
	}
	return files
}

// serves reports whether a file is one that a lookup hits.
func (t *Tier) serves(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && !t.expired(info.ModTime())
}

// afresh makes a call about a file, and once more if its absence may be old news.
func afresh[T any](t *Tier, path string, call func(string) (T, error)) (T, error) {
	result, err := call(path)
	if t.cachesAbsence && errors.Is(err, fs.ErrNotExist) && t.refresh(filepath.Dir(path)) == nil {
		return call(path)
	}
	return result, err
}

// refresh goes upwards, since the directory's own absence may be old news too.
func (t *Tier) refresh(dir string) error {
	err := t.fs.Refresh(dir)
	if errors.Is(err, fs.ErrNotExist) && len(dir) >= len(t.root) && t.refresh(filepath.Dir(dir)) == nil {
		return t.fs.Refresh(dir)
	}
	return err
}

// use tells the index that a request uses a file.
func (t *Tier) use(v Visit, chunk sdk.Chunk, info fs.FileInfo) {
	_, known := t.index.size()
	t.index.use(v.rank, chunk, bytesOf(info), max(info.ModTime().UnixNano(), v.stamp(chunk).UnixNano()))
	// Nobody tells us of the files that other hosts evict. Once the index lists far
	// more than can be there, it forgets as much as it learns.
	t.index.shrink(max(known, 2*t.capacity))
}

// touch records a use in the file's time, for other hosts and for the next process.
func (t *Tier) touch(v Visit, chunk sdk.Chunk, info fs.FileInfo) {
	if used := v.stamp(chunk); used.After(info.ModTime()) {
		_ = t.fs.Touch(t.path(chunk.Key), used) // A host that only reads may not be allowed to.
	}
}

var (
	errOtherLength = errors.New("the value has another length than its slot")
	errMalformed   = errors.New("is not a whole chunk")
)

// Load reads a value into chunk.Value. A file that is not a whole chunk is Missing, and is
// removed. One that cannot be read is Missing too, but an error says nothing about its
// bytes, so it stays until a store has a fresh copy to put in its place.
func (t *Tier) Load(ctx context.Context, chunk sdk.Chunk) sdk.Outcome {
	switch err := t.read(chunk); {
	case err == nil:
		t.index.setUnreadable(chunk.Key, false)
		if known, _ := t.index.get(chunk.Key); known.tenant != chunk.Tenant {
			_ = t.label(chunk) // A host that only reads may not be allowed to.
		}
		t.monitor.Record(reading, nil)
		return sdk.Loaded
	case errors.Is(err, errOtherLength):
		return sdk.FailChunk(ctx, chunk.Key, err)
	case errors.Is(err, errMalformed) || isLink(err):
		t.failed(reading, err)
		_ = t.Delete(ctx, []sdk.Key{chunk.Key}) // The next load will try again.
	case !errors.Is(err, fs.ErrNotExist):
		t.failed(reading, err)
		t.index.setUnreadable(chunk.Key, true)
	}
	return sdk.Missing
}

func (t *Tier) read(chunk sdk.Chunk) error {
	path := t.path(chunk.Key)
	file, err := afresh(t, path, t.openToRead)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	valueBytes, trailer := info.Size()-t.trailerBytes(), make([]byte, t.trailerBytes())
	fits := valueBytes == int64(len(chunk.Value))
	switch {
	case t.expired(info.ModTime()):
		return fs.ErrNotExist
	case !info.Mode().IsRegular() || valueBytes < 0: // The blank trailer will not match.
	case !fits:
		err = file.Read(valueBytes, trailer)
	case !t.readDirect(file, chunk.Value, trailer):
		readAhead(file, info.Size())
		// One read, since a second would wait for the device again.
		err = file.Read(0, chunk.Value, trailer)
	}
	switch {
	case err != nil:
		return err
	case !bytes.Equal(trailer, t.trailer(chunk.Key, valueBytes)):
		return fmt.Errorf("%s %w", path, errMalformed)
	case !fits:
		return errOtherLength
	}
	return nil
}

func (t *Tier) openToRead(path string) (vfs.File, error) { return t.fs.Open(path, os.O_RDONLY) }

package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// maxProbes bounds the goroutines that a hung disk can trap.
const maxProbes = 16

// Lookup asks the directory for each chunk, and marks those that it finds as
// used. What it has not reached when ctx ends is Pending.
func (t *Tier) Lookup(ctx context.Context, v Visit, chunks []sdk.Chunk) []sdk.Outcome {
	outcomes := make([]sdk.Outcome, len(chunks))
	answers := make(chan bool, len(chunks))
	select {
	case t.probes <- struct{}{}:
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer func() { <-t.probes }()
			for i := 0; i < len(chunks) && ctx.Err() == nil; i++ {
				_, ok := t.touch(v, chunks[i])
				t.report(chunks[i].Key)
				answers <- ok
			}
			t.monitor.Record("lookup", nil)
		}()
		select {
		case <-done:
		case <-ctx.Done():
		}
	case <-ctx.Done():
	}
	answered := len(answers)
	for i := range outcomes {
		switch {
		case i >= answered:
			outcomes[i] = sdk.Pending
		case <-answers:
			outcomes[i] = sdk.Hit
		default:
			outcomes[i] = sdk.Miss
		}
	}
	return outcomes
}

// touch returns the length of a chunk's file, if it has one, and records the use
// in the file's time for other hosts and for the next process.
func (t *Tier) touch(v Visit, chunk sdk.Chunk) (fileBytes int64, ok bool) {
	path := t.path(chunk.Key)
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			t.failed(&t.readErrors, err)
		}
		return 0, false
	}
	stamp := info.ModTime()
	if t.expired(stamp) {
		return 0, false
	}
	if used := v.stamp(chunk); used.After(stamp) && os.Chtimes(path, time.Time{}, used) == nil {
		stamp = used
	}
	_, known := t.index.size()
	t.index.use(v.rank, chunk, footprint(info.Size()), stamp.UnixNano())
	// Nobody tells us of the files that other hosts evict. Once the index lists far
	// more than can be there, it forgets as much as it learns.
	t.index.shrink(max(known, 2*t.capacity))
	return info.Size(), true
}

// Load reads a value into chunk.Value. A file that cannot be read is Missing,
// and is removed so that the chunk can be stored again.
func (t *Tier) Load(ctx context.Context, chunk sdk.Chunk) sdk.Outcome {
	switch err := t.read(chunk); {
	case err == nil:
		_ = t.label(chunk) // A host that only reads may not be allowed to.
		t.monitor.Record("read", nil)
		return sdk.Loaded
	case errors.Is(err, errOtherLength):
		return sdk.FailChunk(ctx, chunk.Key, err)
	case !errors.Is(err, fs.ErrNotExist):
		t.failed(&t.readErrors, err)
		_ = t.Delete(ctx, []sdk.Key{chunk.Key}) // The next load will try again.
	}
	return sdk.Missing
}

var errOtherLength = errors.New("the value has another length than its slot")

func (t *Tier) read(chunk sdk.Chunk) error {
	file, err := openPlain(t.path(chunk.Key), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if t.expired(info.ModTime()) {
		return fs.ErrNotExist
	}
	valueBytes, trailer := info.Size()-t.trailerBytes(), make([]byte, t.trailerBytes())
	fits := valueBytes == int64(len(chunk.Value))
	if !fits {
		_, err = file.ReadAt(trailer, valueBytes)
	} else if !t.readDirect(file, chunk.Value, trailer) {
		readAhead(file, info.Size())
		// One read, since a second would wait for the device again.
		err = readAll(file, [][]byte{chunk.Value, trailer})
	}
	switch {
	case err != nil:
		return err
	case !bytes.Equal(trailer, t.trailer(chunk.Key, valueBytes)):
		return fmt.Errorf("%s is not a whole chunk", file.Name())
	case !fits:
		return errOtherLength
	}
	return nil
}

package sdk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// KeyStore is a store that takes one key in each request, such as an object store.
// [KeyByKey] makes a [Connector] of it. Its methods block, are called from many
// goroutines at once, and should return when ctx ends.
//
// It never sees a slot, only a reader or a writer that fails once the call has
// ended. So it may hand either to a client that goes on using it in the background,
// as net/http does with the body of a cancelled request.
type KeyStore interface {
	// Has reports whether the key is there.
	Has(ctx context.Context, key Key) (bool, error)
	// Get writes the key's whole value, or reports that it is not there.
	Get(ctx context.Context, key Key, value io.Writer) (found bool, err error)
	// Put keeps all of value under the key, or nothing. [TenantOf] says whose it is.
	Put(ctx context.Context, key Key, value *io.SectionReader) error
	// Remove drops the key. An absent key is no error.
	Remove(ctx context.Context, key Key) error
}

// KeyByKey returns a connector that spreads each call's keys over parallel
// requests to store, first keys first. At most parallel lookups run at once over all
// calls, and beside them as many reads and as many writes.
//
//   - A lookup answers shortly before its deadline, with [Pending] for the keys that
//     it has not heard about.
//   - A cancelled call ends at once, even if the store's client does not.
//   - An error fails its own chunk and is its reason, or fails the call if no chunk succeeded.
//   - A value of the wrong length is removed, so that it can be stored again.
//
// To add optional methods such as [Resetter], embed the result in the store's own
// type, as the example does.
func KeyByKey(store KeyStore, parallel int) Connector {
	return &keyByKey{store: store, lookups: newFanOut(parallel), reads: newFanOut(parallel), writes: newFanOut(parallel)}
}

type keyByKey struct {
	store                  KeyStore
	lookups, reads, writes *fanOut
}

// lookupLinger is how long requests may outlive their lookup. An HTTP client
// cancels by closing the connection, and the next lookup would pay for a new one.
const lookupLinger = time.Second

func (k *keyByKey) Lookup(ctx context.Context, chunks []Chunk) ([]Outcome, error) {
	requests, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer time.AfterFunc(lookupLinger, cancelRequests)
	if deadline, ok := ctx.Deadline(); ok {
		// The last fifth is for the reply to reach the host.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*4/5)
		defer cancel()
	}
	return k.lookups.run(ctx, len(chunks), Pending, func(i int) (Outcome, error) {
		switch found, err := k.store.Has(requests, chunks[i].Key); {
		case err != nil:
			return Pending, err
		case found:
			return Hit, nil
		}
		return Miss, nil
	})
}

func (k *keyByKey) Load(ctx context.Context, chunks []Chunk) ([]Result, error) {
	var loan slotLoan
	defer loan.end()
	outcomes, err := k.reads.run(ctx, len(chunks), Failed, func(i int) (Outcome, error) {
		outcome, err := k.load(ctx, chunks[i].Key, &slotWriter{loan: &loan, slot: chunks[i].Value})
		if err != nil {
			return FailChunk(ctx, chunks[i].Key, err), err
		}
		return outcome, nil
	})
	results := make([]Result, len(outcomes))
	for i, outcome := range outcomes {
		results[i].Outcome = outcome
	}
	return results, err
}

func (k *keyByKey) load(ctx context.Context, key Key, value *slotWriter) (Outcome, error) {
	found, err := k.store.Get(ctx, key, value)
	tooShort := err == nil && found && value.offered < len(value.slot)
	switch {
	case tooShort || value.offered > len(value.slot):
		// Left there, it would be a hit that never loads.
		wrong := fmt.Errorf("the value of key %v does not have the %d bytes of its slot", key, len(value.slot))
		return Failed, errors.Join(wrong, k.store.Remove(ctx, key))
	case err != nil:
		return Failed, err
	case found:
		return Loaded, nil
	}
	return Missing, nil
}

func (k *keyByKey) Store(ctx context.Context, chunks []Chunk) ([]Outcome, error) {
	var loan slotLoan
	defer loan.end()
	return k.writes.run(ctx, len(chunks), Failed, func(i int) (Outcome, error) {
		slot := chunks[i].Value
		ctx := context.WithValue(ctx, tenantKey{}, chunks[i].Tenant)
		switch err := k.store.Put(ctx, chunks[i].Key, io.NewSectionReader(slotReader{&loan, slot}, 0, int64(len(slot)))); {
		case errors.Is(err, ErrFull):
			return Declined, nil
		case err != nil:
			return FailChunk(ctx, chunks[i].Key, err), err
		}
		return Stored, nil
	})
}

func (k *keyByKey) Delete(ctx context.Context, keys []Key) error {
	return k.writes.all(ctx, len(keys), func(i int) error { return k.store.Remove(ctx, keys[i]) })
}

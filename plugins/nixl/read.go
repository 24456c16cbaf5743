package nixl

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvhost/kvhost/plugins/nixl/internal/agent"
)

// A NIXL read cannot be cancelled, and lands whenever a frozen owner wakes. By then the
// host may have given the slot to another load. So the transfer window is never registered
// with NIXL. A read goes into a staging buffer, and a load that is still open copies it
// from there. A load that ends first leaves the buffer to the read, until that ends too.
const (
	bufferBytes = 2 << 20
	// readsPerPeer bounds the buffers that a frozen peer can hold.
	readsPerPeer = 16
	// stuckAfter is how long a read may outlive its load before the peer is left alone.
	stuckAfter = 2 * time.Second
)

// span is a part of a value: where the owner has it, and its share of a slot.
type span struct {
	from uint64
	into []byte
}

// spansOf lays a value's parts over a slot, unless their lengths differ.
func spansOf(parts []agent.Extent, slot []byte) (spans []span, fit bool) {
	for _, part := range parts {
		if part.Length == 0 || part.Length > uint64(len(slot)) {
			return nil, false
		}
		spans = append(spans, span{part.Address, slot[:part.Length]})
		slot = slot[part.Length:]
	}
	if len(slot) > 0 {
		return nil, false
	}
	return spans, len(spans) > 0
}

// pack groups spans into batches of size bytes, cutting them where needed.
func pack(spans []span, size int) (batches [][]span) {
	room := 0
	for _, s := range spans {
		for len(s.into) > 0 {
			if room == 0 {
				batches = append(batches, nil)
				room = size
			}
			n := min(room, len(s.into))
			last := len(batches) - 1
			batches[last] = append(batches[last], span{s.from, s.into[:n]})
			s = span{s.from + uint64(n), s.into[n:]}
			room -= n
		}
	}
	return batches
}

// reader reads one peer's memory.
type reader struct {
	staging *staging
	// turns has an element for each buffer in use.
	turns chan struct{}
	// ownerName is that of the peer's latest process.
	ownerName atomic.Pointer[string]
	abandoned atomic.Int64
	// stuck counts the open reads that were abandoned more than stuckAfter ago.
	stuck atomic.Int64
}

func newReader(staging *staging) *reader {
	return &reader{staging: staging, turns: make(chan struct{}, readsPerPeer)}
}

// read fills spans. It returns soon after ctx ends, and nothing touches them after that.
func (r *reader) read(ctx context.Context, owner agent.Identity, spans []span) error {
	if previous := r.ownerName.Swap(&owner.Name); previous != nil && *previous != owner.Name {
		go r.staging.agent.Forget(*previous)
	}
	batches, ctx := errgroup.WithContext(ctx)
	// A few keep the link busy while one is copied, and leave turns for other loads.
	batches.SetLimit(readsPerPeer / 4)
	for _, batch := range pack(spans, bufferBytes) {
		batches.Go(func() error { return r.readBatch(ctx, owner, batch) })
	}
	return batches.Wait()
}

// arrival is the end of a read. Whoever has it must finish it.
type arrival struct {
	buffer []byte
	err    error
}

func (r *reader) readBatch(ctx context.Context, owner agent.Identity, batch []span) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case r.turns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	from := make([]agent.Extent, len(batch))
	for i, s := range batch {
		from[i] = agent.Extent{Address: s.from, Length: uint64(len(s.into))}
	}
	// This goroutine may outlive the load, so it is told of no slot.
	arrived := make(chan arrival, 1)
	go func() { arrived <- r.staging.fetch(owner, from) }()

	select {
	case <-ctx.Done():
		r.abandoned.Add(1)
		go func() { r.finish(r.awaitAbandoned(arrived)) }()
		return ctx.Err()
	case a := <-arrived:
		defer r.finish(a)
		if a.err != nil {
			return a.err
		}
		rest := a.buffer
		for _, s := range batch {
			rest = rest[copy(s.into, rest):]
		}
		return nil
	}
}

func (r *reader) awaitAbandoned(arrived <-chan arrival) arrival {
	select {
	case a := <-arrived:
		return a
	case <-time.After(stuckAfter):
	}
	r.stuck.Add(1)
	defer r.stuck.Add(-1)
	return <-arrived
}

func (r *reader) finish(a arrival) {
	if a.buffer != nil {
		r.staging.put(a.buffer)
	}
	<-r.turns
}

// staging holds the idle buffers of all peers. It makes them as they are needed.
type staging struct {
	agent *agent.Agent

	mu   sync.Mutex
	idle [][]byte
}

// prepare makes the first buffer, so that a host which cannot register one finds out at the start.
func (s *staging) prepare() error {
	buffer, err := s.take()
	if err != nil {
		return fmt.Errorf("peers: a buffer to read them into: %w; raise ulimit -l", err)
	}
	s.put(buffer)
	return nil
}

func (s *staging) fetch(owner agent.Identity, from []agent.Extent) arrival {
	buffer, err := s.take()
	if err != nil {
		return arrival{err: err}
	}
	return arrival{buffer, s.agent.Read(owner, from, buffer)}
}

func (s *staging) take() ([]byte, error) {
	s.mu.Lock()
	last := len(s.idle) - 1
	if last < 0 {
		s.mu.Unlock()
		return s.agent.NewBuffer(bufferBytes)
	}
	defer s.mu.Unlock()
	buffer := s.idle[last]
	s.idle = s.idle[:last]
	return buffer, nil
}

func (s *staging) put(buffer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, buffer)
}

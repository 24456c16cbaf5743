package scheduler

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// lookup is what a request has asked the connector. Each query has one row of keys,
// a key for each group, for each position.
type lookup struct {
	// chunks has a row for each of the whole chunks, and then one for the request's
	// own tail. It covers what is cached locally too, to learn what needs storing,
	// and ignores retention, since others kept other boundaries.
	chunks *transfer.Query
	whole  sdk.Chunks
	// tails probes for another prompt's tail at each of tailEnds.
	tails    *transfer.Query
	tailEnds []sdk.Tokens
	// ready is set once no answer is worth waiting for.
	ready bool
}

// lookAhead starts the lookups at the front of the queue, to overlap this step.
func (s *Scheduler) lookAhead() {
	for _, r := range s.waiting[:min(len(s.waiting), s.limits.MaxNumSeqs)] {
		s.lookedUp(r)
	}
}

// lookedUp moves a request's lookup along, and reports whether it may be admitted.
func (s *Scheduler) lookedUp(r *Request) bool {
	k := &r.lookup
	if k.ready || !s.connected || r.failedLoads >= loadAttempts {
		return true
	}
	if k.chunks == nil {
		s.askChunks(r)
		k.ready = s.localHit(r).position >= s.longestExternalHit(r)
	}
	if !k.ready && k.chunks.Done() && k.tails == nil && s.layout.KeepsTails {
		s.askTails(r)
	}
	k.ready = k.ready || k.chunks.Done() && k.tails.Done()
	return k.ready
}

func (s *Scheduler) longestExternalHit(r *Request) sdk.Tokens {
	longest := kv.RoundDown(r.Sequence.Len()-1, s.layout.HitAlignment)
	if s.layout.KeepsTails {
		return longest
	}
	return min(longest, kv.RoundDown(r.Sequence.Len(), s.layout.ChunkTokens))
}

func (s *Scheduler) askChunks(r *Request) {
	whole := s.layout.WholeChunks(r.Sequence.Len())
	keys := make([]sdk.Chunk, 0, int(whole+1)*len(s.pools))
	for chunk := range whole {
		keys = s.appendRow(keys, r, s.layout.ChunkEnd(chunk))
	}
	if tail := s.tail(r); tail != 0 {
		keys = s.appendRow(keys, r, tail)
	}
	var hint uint64
	if !r.hinted {
		hint, r.hinted = r.chain, true
	}
	r.lookup.chunks, r.lookup.whole = s.ledger.Ask(keys, hint), whole
}

// askTails probes the positions past the hit, within the first missing chunk.
func (s *Scheduler) askTails(r *Request) {
	var keys []sdk.Chunk
	grid := s.layout.HitAlignment
	for end := s.bestHit(r).position + grid; end < r.Sequence.Len() && end%s.layout.ChunkTokens != 0; end += grid {
		keys, r.lookup.tailEnds = s.appendRow(keys, r, end), append(r.lookup.tailEnds, end)
	}
	r.lookup.tails = s.ledger.Ask(keys, 0)
}

func (s *Scheduler) appendRow(keys []sdk.Chunk, r *Request, end sdk.Tokens) []sdk.Chunk {
	for group := range s.pools {
		keys = append(keys, sdk.Chunk{Key: r.Sequence.Key(group, end), Group: group, Position: s.layout.ChunkOf(end)})
	}
	return keys
}

func (s *Scheduler) connectorHas(r *Request, group int, chunk sdk.Chunks) bool {
	return chunk < r.lookup.whole && r.lookup.chunks.Hit(int(chunk)*len(s.pools)+group)
}

func (s *Scheduler) allHit(query *transfer.Query, row int) bool {
	for group := range s.pools {
		if !query.Hit(row*len(s.pools) + group) {
			return false
		}
	}
	return true
}

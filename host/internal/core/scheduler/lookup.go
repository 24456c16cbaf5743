package scheduler

import (
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// lookup is what a request has asked the connector. Its keys come in rows: one row
// for each position, with a key for each group.
type lookup struct {
	// chunks has a row for each of the whole chunks, and then for each of the request's
	// own tails. It covers what is cached locally too, to learn what needs storing,
	// and ignores retention, since others kept other boundaries.
	chunks *transfer.Lookup
	whole  sdk.Chunks
	// tails probes for another prompt's tail at each of tailEnds.
	tails    *transfer.Lookup
	tailEnds []sdk.Tokens
	// local is the local hit when the lookup started.
	local   sdk.Tokens
	started time.Time
	// weighed counts the answers that weigh has seen.
	weighed int
}

func (k *lookup) answers() int { return k.chunks.Answered() + k.tails.Answered() }

// hasNews reports whether answers have come since they were last weighed.
func (k *lookup) hasNews() bool { return k.answers() > k.weighed }

func (s *Scheduler) forgetLookups(r *Request) {
	s.tracker.Withdraw(r.remote.lookup.chunks)
	s.tracker.Withdraw(r.remote.lookup.tails)
	r.remote.lookup = lookup{}
	r.remote.leader = nil
	r.remote.phase = unasked
}

// known returns how far a request can go without the connector, as far as it knows.
func (r *Request) known() sdk.Tokens {
	if r.State == Waiting {
		return r.remote.lookup.local
	}
	return r.computed
}

// mayGain reports whether any answer could give a request a longer hit.
func (s *Scheduler) mayGain(r *Request) bool {
	return r.mayLoad() && r.known() < s.longestPossibleHit(r)
}

// awaitsChunks reports whether answers about whole chunks are worth waiting for.
func (s *Scheduler) awaitsChunks(r *Request) bool {
	return s.mayGain(r) && !r.remote.lookup.chunks.Done() && !s.missesBeyondLocal(r)
}

func (s *Scheduler) longestPossibleHit(r *Request) sdk.Tokens {
	longest := s.layout.LongestHit(r.Sequence.Len())
	if s.keepsTails(r) {
		return longest
	}
	return min(longest, kv.RoundDown(r.Sequence.Len(), s.layout.ChunkTokens))
}

// missesBeyondLocal reports whether the answers so far already end the hit: they
// reach a chunk of full attention that neither the connector nor the prefix cache has.
func (s *Scheduler) missesBeyondLocal(r *Request) bool {
	k := &r.remote.lookup
	groups := len(s.layout.Groups)
	for i := int(s.layout.WholeChunks(r.known())) * groups; k.chunks.Hit(i) || k.chunks.Miss(i); i++ {
		g := &s.layout.Groups[i%groups]
		end := s.layout.ChunkEnd(sdk.Chunks(i / groups))
		if k.chunks.Miss(i) && g.Kind == sdk.Full && end <= r.Sequence.Len() && s.cache.Find(r.Sequence, i%groups, g.Covering(end)-1) == kv.NoBlock {
			return true
		}
	}
	return false
}

func (s *Scheduler) lookUpChunks(r *Request) {
	whole := s.layout.WholeChunks(r.Sequence.Len())
	keys := make([]sdk.Chunk, 0, (int(whole)+len(r.tails))*len(s.layout.Groups))
	for chunk := range whole {
		keys = s.appendRow(keys, r, s.layout.ChunkEnd(chunk))
	}
	for _, tail := range r.tails {
		keys = s.appendRow(keys, r, tail)
	}
	var hint uint64
	if !r.hinted {
		hint = r.Chain
		r.hinted = true
	}
	r.remote.lookup.chunks = s.tracker.StartLookup(keys, hint)
	r.remote.lookup.whole = whole
	r.remote.lookup.local = s.cache.LongestHit(r.Sequence, r.computed, nil).Position
	r.remote.lookup.started = s.tracker.Now()
}

// lookUpTails probes the positions past the hit, within the first missing chunk, unless
// that has been done or is of no use.
func (s *Scheduler) lookUpTails(r *Request) {
	if r.remote.lookup.tails != nil || !s.keepsTails(r) || !s.mayGain(r) {
		return
	}
	var keys []sdk.Chunk
	alignment := s.layout.HitAlignment
	end := s.externalHit(r, anySource).Position + alignment
	for ; end < r.Sequence.Len() && s.layout.IsTail(end); end += alignment {
		keys = s.appendRow(keys, r, end)
		r.remote.lookup.tailEnds = append(r.remote.lookup.tailEnds, end)
	}
	r.remote.lookup.tails = s.tracker.StartLookup(keys, 0)
}

func (s *Scheduler) appendRow(keys []sdk.Chunk, r *Request, end sdk.Tokens) []sdk.Chunk {
	for group := range s.layout.Groups {
		keys = append(keys, r.Label(client.OpLookup, sdk.Chunk{Key: r.Sequence.Key(group, end), Group: group, Position: s.layout.ChunkOf(end)}))
	}
	return keys
}

// index returns where a row has a group's key.
func (s *Scheduler) index(row sdk.Chunks, group int) int {
	return int(row)*len(s.layout.Groups) + group
}

// wholeRow reports whether an answer holds for every group's key in a row.
func (s *Scheduler) wholeRow(row sdk.Chunks, answer func(int) bool) bool {
	for group := range s.layout.Groups {
		if !answer(s.index(row, group)) {
			return false
		}
	}
	return true
}

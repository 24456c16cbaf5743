package control

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

const (
	// MostReceipts is how many a host keeps.
	MostReceipts = 10_000
	// mostIDBytes bounds an id, which a client may choose.
	mostIDBytes = 256
)

// Request is what an engine knows of a request that has ended.
type Request struct {
	// ID is empty if the engine does not tell it.
	ID string
	// Arrived is no later than its first lookup.
	Arrived                    time.Time
	PromptTokens, OutputTokens sdk.Tokens
	// LocalHit came from the engine's own caches, and ExternalHit through the connector.
	LocalHit, ExternalHit sdk.Tokens
	// Offered is the end of the longest hit that the connector offered, if any.
	Offered sdk.Tokens
	// Waited is how long lookups and loads held up its first token, and Avoided about how
	// long ExternalHit would have taken to compute.
	Waited, Avoided time.Duration
	// Keys name each whole chunk of the prompt, in a group of full attention if there is one.
	Keys        []sdk.Key
	ChunkTokens sdk.Tokens
	// NoLoad is set if the request itself ruled out loading the rest of its prompt.
	NoLoad bool
	// NoRoom is set if the engine had no memory for all that was offered.
	NoRoom bool
	// Partial is set if the engine tells only the part of the prompt that it has asked for.
	Partial bool
}

// Usage says where the KV of some prompts came from. Local, Loaded and Missed add up to Prompt.
type Usage struct {
	Requests int64 `json:"requests"`
	Prompt   int64 `json:"prompt_tokens"`
	Local    int64 `json:"local_tokens"`
	// Loaded is by source.
	Loaded map[string]int64 `json:"loaded_tokens"`
	Missed map[Reason]int64 `json:"missed_tokens"`
	// Avoided is the prefill that loads replaced. Less Waited, it is the time saved.
	Waited  float64 `json:"waited_seconds"`
	Avoided float64 `json:"avoided_seconds"`
	// Saved sums only over the requests that gained.
	Saved float64 `json:"saved_seconds"`
}

func newUsage() Usage { return Usage{Loaded: map[string]int64{}, Missed: map[Reason]int64{}} }

func (u *Usage) add(other Usage) {
	u.Requests += other.Requests
	u.Prompt += other.Prompt
	u.Local += other.Local
	u.Waited += other.Waited
	u.Avoided += other.Avoided
	u.Saved += other.Saved
	for source, tokens := range other.Loaded {
		u.Loaded[source] += tokens
	}
	for reason, tokens := range other.Missed {
		u.Missed[reason] += tokens
	}
}

func sum[K comparable](tokens map[K]int64) (total int64) {
	for _, n := range tokens {
		total += n
	}
	return total
}

// Receipt is what one request got from the cache. It holds no text, token, salt or key.
type Receipt struct {
	ID      string    `json:"id"`
	Arrived time.Time `json:"arrived"`
	Usage
	// Ended is why its hit ended where it did.
	Ended Reason `json:"ended"`
}

// Observe writes the receipt of a request whose prompt has been computed.
func (h *Host) Observe(r Request) {
	if r.PromptTokens <= 0 || r.ChunkTokens <= 0 {
		return
	}
	chunks, sources := h.history.recall(r.Keys)
	a := audit{Request: r, chunks: chunks, arrived: h.history.at(r.Arrived), hybrid: h.options.Engine.Hybrid}
	a.off = r.NoLoad || h.whyOff() != ""
	a.down = h.session.FailedSince(r.Arrived) || h.pausedAt.Load().After(r.Arrived)
	receipt := a.receipt()
	for source, tokens := range a.loadedBySource() {
		receipt.Loaded[cmp.Or(label(sources[source]), h.connectorID())] += int64(tokens)
	}
	h.receipts.add(receipt)
	h.recordings.add(r)
}

// whyOff says why no request can load, or is empty.
func (h *Host) whyOff() string {
	switch settings := h.options.Config.Connector; {
	case !settings.Enabled():
		return "there is no connector; set connector.name"
	case !settings.Role.Loads():
		return "connector.role is " + string(settings.Role)
	}
	return *h.off.Load()
}

// audit sets a request beside the history of its chunks. A prompt has up to five parts:
//
//	| local hit | offered: loaded, or computed after all | seen before | new | under a chunk |
//
// Whatever was seen before and is not offered counts under the reason of its first chunk,
// since a hit cannot go past that.
type audit struct {
	Request
	chunks  []chunk
	arrived moment
	// down is set if a store did not work at some time since the arrival.
	off, down, hybrid bool
}

func (a *audit) receipt() Receipt {
	// Another engine supplies these figures, and a receipt must add up whatever they are.
	a.LocalHit = min(max(a.LocalHit, 0), a.PromptTokens)
	a.ExternalHit = min(max(a.ExternalHit, 0), a.PromptTokens-a.LocalHit)
	hit := a.LocalHit + a.ExternalHit
	usable := a.PromptTokens
	if !a.Partial {
		usable-- // The last token is always computed, so a chunk that ends the prompt is of no use.
	}
	a.chunks = a.chunks[:min(len(a.chunks), a.chunkAt(usable))]
	whole := max(a.start(len(a.chunks)), hit)
	a.Offered = min(max(a.Offered, hit), whole)

	r := Receipt{ID: strings.Clone(a.ID[:min(len(a.ID), mostIDBytes)]), Arrived: a.Arrived.UTC(), Usage: newUsage(), Ended: TooShort}
	r.Requests = 1
	r.Prompt = int64(a.PromptTokens)
	r.Local = int64(a.LocalHit)
	r.Waited = max(a.Waited, 0).Seconds()
	r.Avoided = max(a.Avoided, 0).Seconds()
	r.Saved = max(r.Avoided-r.Waited, 0)
	explained := hit
	explain := func(upTo sdk.Tokens, why Reason) {
		if upTo <= explained {
			return
		}
		if explained == hit {
			r.Ended = why
		}
		r.Missed[why] += int64(upTo - explained)
		explained = upTo
	}
	if a.off {
		explain(a.PromptTokens, Off)
	}
	explain(a.Offered, a.whyNotLoaded())
	if first := a.chunkAt(a.Offered); first < len(a.chunks) {
		why, end := a.whyNotOffered(first)
		explain(a.start(end), why)
	}
	explain(whole, NewPrefix)
	explain(a.PromptTokens, TooShort)
	return r
}

func (a *audit) chunkAt(position sdk.Tokens) int { return int(position / a.ChunkTokens) }
func (a *audit) start(chunk int) sdk.Tokens      { return sdk.Tokens(chunk) * a.ChunkTokens }

// offeredChunks returns those between the local hit and the end of the offer.
func (a *audit) offeredChunks() []chunk {
	end := min(a.chunkAt(a.Offered+a.ChunkTokens-1), len(a.chunks))
	return a.chunks[min(a.chunkAt(a.LocalHit), end):end]
}

// whyNotLoaded explains tokens that were offered and yet computed.
func (a *audit) whyNotLoaded() Reason {
	for _, c := range a.offeredChunks() {
		if c.lastMissed >= a.arrived && c.missedFor != NotStored {
			return a.whyMissed(c)
		}
	}
	switch {
	case a.NoRoom:
		return NoRoom
	case a.down:
		return StoreDown
	}
	return TooSlow
}

// whyNotOffered explains the first chunk past the offer, and returns where that reason ends.
func (a *audit) whyNotOffered(first int) (why Reason, end int) {
	end = first
	for end < len(a.chunks) && a.wasKnown(a.chunks[end]) {
		end++
	}
	switch c := a.chunks[first]; {
	case c.lastMissed >= a.arrived:
		return a.whyMissed(c), end
	case a.down:
		return StoreDown, len(a.chunks)
	case c.lastHit >= a.arrived && a.hybrid:
		return NotRetained, end
	case c.lastHit >= a.arrived || c.ifMissed == Evicted:
		return TooSlow, end // The store has it, and did not say so in time.
	default:
		return c.ifMissed, end
	}
}

// wasKnown reports whether a chunk had been met, or was in the store, when the request came.
func (a *audit) wasKnown(c chunk) bool {
	if c.firstSeen < a.arrived {
		return c.firstSeen != 0
	}
	return c.lastHit != 0 && (c.lastMissed == 0 || c.missedFor != NotStored)
}

func (a *audit) whyMissed(c chunk) Reason {
	if c.missedFor == Evicted && a.down {
		return StoreDown // multi answers for the children that are left.
	}
	return c.missedFor
}

// loadedBySource shares out the external hit. A load that races the engine starts at the far end.
func (a *audit) loadedBySource() map[uint8]sdk.Tokens {
	bySource := map[uint8]sdk.Tokens{}
	left := a.ExternalHit
	source := uint8(0)
	for _, c := range slices.Backward(a.offeredChunks()) {
		if left > 0 && c.lastHit != 0 && c.lastMissed < a.arrived {
			source = c.source
			bySource[source] += min(left, a.ChunkTokens)
			left -= min(left, a.ChunkTokens)
		}
	}
	if left > 0 {
		bySource[source] += left
	}
	return bySource
}

// receipts keeps the latest, and the sum of all.
type receipts struct {
	mu sync.Mutex
	// ring has the receipt of request number i at i % MostReceipts.
	ring  []Receipt
	total Usage
}

func (r *receipts) add(receipt Receipt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ring == nil {
		r.total = newUsage()
	}
	if len(r.ring) < MostReceipts {
		r.ring = append(r.ring, receipt)
	} else {
		r.ring[r.total.Requests%MostReceipts] = receipt
	}
	r.total.add(receipt.Usage)
}

// sinceStart returns the sum of all receipts.
func (r *receipts) sinceStart() Usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	total := newUsage()
	total.add(r.total)
	return total
}

// latest returns those that are kept, oldest first.
func (r *receipts) latest() []Receipt {
	r.mu.Lock()
	defer r.mu.Unlock()
	oldest := int(r.total.Requests % MostReceipts)
	return slices.Concat(r.ring[oldest:], r.ring[:oldest])
}

// engineID is what vLLM adds to a reply's id: the number of a sample before it, and after
// it the number of a prompt and eight random digits.
var engineID = regexp.MustCompile(`^(\d+_)?\x00([-_]\d+)?(-[0-9a-f]{8})?$`)

// answers reports whether a receipt belongs to the reply that had an id.
func (r Receipt) answers(id string) bool {
	return strings.Contains(r.ID, id) && engineID.MatchString(strings.Replace(r.ID, id, "\x00", 1))
}

// byTokens returns a map's keys, the one with the most tokens first.
func byTokens[K cmp.Ordered](tokens map[K]int64) []K {
	return slices.SortedFunc(maps.Keys(tokens), func(a, b K) int { return cmp.Or(cmp.Compare(tokens[b], tokens[a]), cmp.Compare(a, b)) })
}

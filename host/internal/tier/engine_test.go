package tier

import (
	"io"
	"slices"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	ms          = time.Millisecond
	chunkTokens = 256
	// computeChunk is how long the engine takes for a chunk, and engineStep for a step's fixed cost.
	computeChunk = 50 * ms
	engineStep   = ms
	never        = time.Hour
)

var hybrid = []Group{{Tokens: chunkTokens}, {Tokens: chunkTokens, Window: 2}}

// rig plays a tier's engine and its store, on a virtual clock.
type rig struct {
	*Tier
	// A call takes the store's latency, and a load's chunks then cross its link one by one.
	lookupLatency, latency, perChunk time.Duration
	lacks                            func(group, chunk int) bool
	round                            time.Duration

	linkFree time.Time
	replies  []reply
	lookedUp int
	prompts  []*prompt
}

type reply struct {
	at  time.Time
	job transfer.Job
}

// prompt is the engine's side of a request, as kvhost_vllm keeps it.
type prompt struct {
	chain   uint64
	keys    []request // one for each chunk of each group
	arrived time.Time
	since   time.Time
	credit  time.Duration
	// loading has the indices in keys of the open load.
	looking bool
	loading []int
	has     map[int]bool

	ended  bool
	waited time.Duration
	// hit is in chunks.
	hit int
}

func newRig(rows int, groups []Group, policy config.LoadPolicy) *rig {
	target := connector.Target{Spec: sdk.Spec{Role: sdk.Both, LookupTimeout: time.Second, JobTimeout: 10 * time.Second}}
	hello := Hello{RowBytes: rowBytes, ChunkTokens: chunkTokens, Groups: groups}
	c := config.Config{Scheduler: config.Scheduler{LoadPolicy: policy}}
	r := &rig{Tier: newTier(hello, c, target, make([]byte, rows*rowBytes), io.Discard), lacks: func(int, int) bool { return false }}
	r.tracker.Up(4<<20, 8)
	return r
}

func (r *rig) measured() *rig {
	r.observeStep(request{Seconds: engineStep.Seconds()})
	r.observeStep(request{Prefills: [][2]sdk.Tokens{{0, 2 * chunkTokens}}, Seconds: (2*computeChunk + engineStep).Seconds()})
	return r
}

// add sends a request with so many whole chunks, none of which another has.
func (r *rig) add(chunks int, h handOff) *prompt {
	now := r.tracker.Now()
	p := &prompt{chain: uint64(len(r.prompts) + 1), arrived: now, since: now, looking: true, has: map[int]bool{}}
	r.prompts = append(r.prompts, p)
	var all []int
	for chunk := range chunks {
		for group := range r.layout.groups {
			key := sdk.Key{byte(group), byte(chunk), byte(p.chain)}
			all = append(all, len(p.keys))
			p.keys = append(p.keys, request{wrapped: []sdk.Key{key}, Ends: []sdk.Tokens{sdk.Tokens(chunk+1) * chunkTokens}, Groups: []int{group}})
		}
	}
	r.handle(request{Op: "arrive", Chain: p.chain, Tokens: sdk.Tokens(chunks)*chunkTokens + 1, HandOff: h})
	r.send("lookup", p, all)
	return p
}

func (r *rig) send(op string, p *prompt, indices []int) {
	m := request{Op: op, ID: int64(p.chain), Chain: p.chain, Round: r.round.Seconds()}
	for _, i := range indices {
		m.wrapped, m.Ends, m.Groups = append(m.wrapped, p.keys[i].wrapped...), append(m.Ends, p.keys[i].Ends...), append(m.Groups, p.keys[i].Groups...)
		m.Rows = append(m.Rows, (int(p.chain)*37+i)%r.rows.count())
	}
	m.Positions = r.layout.positions(m)
	r.handle(m)
}

// serve runs one request to its first step.
func (r *rig) serve(chunks int) *prompt {
	p := r.add(chunks, handOff{})
	r.run()
	return p
}

// run goes on until no request waits.
func (r *rig) run() {
	for slices.ContainsFunc(r.prompts, func(p *prompt) bool { return !p.ended }) {
		r.tick()
	}
}

func (r *rig) idle(d time.Duration) {
	for range d / ms {
		r.tick()
	}
}

func (r *rig) tick() {
	r.playStore()
	r.playEngine(r.news())
	r.playStore()
	r.pass(ms)
}

func (r *rig) playStore() {
	now := r.tracker.Now()
	for busy := true; busy; {
		batch := r.tracker.Flush()
		for _, call := range batch.Calls {
			at := now.Add(r.lookupLatency)
			if call.Op != client.OpLookup {
				r.linkFree = now.Add(max(r.linkFree.Sub(now), 0) + time.Duration(len(call.Chunks))*r.perChunk)
				at = r.linkFree.Add(r.latency)
			}
			r.replies = append(r.replies, reply{at, call})
		}
		for _, job := range batch.Copies {
			r.tracker.Copied(job.ID, slices.Repeat([]bool{true}, len(job.Chunks)))
		}
		busy = len(batch.Copies) > 0
		r.replies = slices.DeleteFunc(r.replies, func(due reply) bool {
			if due.at.After(now) && !slices.Contains(batch.Cancels, due.job.ID) {
				return false
			}
			r.reply(due.job, due.at.After(now))
			busy = true
			return true
		})
	}
}

func (r *rig) reply(job transfer.Job, cancelled bool) {
	if cancelled {
		r.tracker.Replied(job.ID, nil, sdk.ErrUnavailable)
		return
	}
	outcome := map[client.Op]sdk.Outcome{client.OpLoad: sdk.Loaded, client.OpStore: sdk.Stored}[job.Op]
	results := slices.Repeat([]sdk.Result{{Outcome: outcome}}, len(job.Chunks))
	for _, chunk := range job.Keys {
		r.lookedUp++
		outcome = sdk.Hit
		if r.lacks(int(chunk.Key[0]), int(chunk.Key[1])) {
			outcome = sdk.Miss
		}
		results = append(results, sdk.Result{Outcome: outcome})
	}
	r.tracker.Replied(job.ID, results, nil)
}

func (r *rig) playEngine(news report) {
	now := r.tracker.Now()
	for _, c := range news.Credits {
		r.prompts[c.Chain-1].credit = duration(c.Seconds)
	}
	for _, progress := range news.Loading {
		p := r.prompts[progress.ID-1]
		for _, n := range progress.Verified {
			p.has[p.loading[n]] = true
		}
	}
	for _, a := range news.Jobs {
		p := r.prompts[a.ID-1]
		for n, i := range p.loading {
			p.has[i] = a.OK[n]
		}
		p.loading, p.since = nil, now
	}
	for _, a := range news.Lookups {
		p := r.prompts[a.ID-1]
		p.looking, p.since = a.Upto != 0, now
		p.loading = r.needs(p, r.longest(p, func(i int) bool { return a.OK[i] }))
		if p.loading = slices.DeleteFunc(p.loading, func(i int) bool { return p.has[i] }); len(p.loading) > 0 {
			r.send("load", p, p.loading)
		}
	}
	for _, p := range r.prompts {
		waits := p.looking || len(p.loading) > 0
		if p.ended || waits && now.Sub(p.since) <= p.credit {
			continue
		}
		p.ended, p.waited, p.hit = true, now.Sub(p.arrived), r.longest(p, func(i int) bool { return p.has[i] })
		if waits {
			r.handle(request{Op: "overdue", Chain: p.chain})
			r.handle(request{Op: "withdraw", ID: int64(p.chain)})
			r.handle(request{Op: "cancel", ID: int64(p.chain)})
		}
		r.handle(request{Op: "start", Chain: p.chain, Tokens: sdk.Tokens(p.hit) * chunkTokens})
		r.handle(request{Op: "finish", Chain: p.chain})
	}
}

// needs and longest are the plain forms of what layout works out.
func (r *rig) needs(p *prompt, hit int) (indices []int) {
	for i, key := range p.keys {
		chunk, window := int(key.wrapped[0][1]), r.layout.groups[key.Groups[0]].Window
		if chunk < hit && (window == 0 || chunk >= hit-window) {
			indices = append(indices, i)
		}
	}
	return indices
}

func (r *rig) longest(p *prompt, has func(i int) bool) int {
	hit := len(p.keys) / len(r.layout.groups)
	for slices.ContainsFunc(r.needs(p, hit), func(i int) bool { return !has(i) }) {
		hit--
	}
	return hit
}

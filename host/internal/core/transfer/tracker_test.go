package transfer

import (
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/source"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

type noPins struct{}

func (noPins) Pin(int, []kv.Block)   {}
func (noPins) Unpin(int, []kv.Block) {}

// rig is a tracker whose copies end at once, and always match their seals.
type rig struct {
	*Tracker
	keys int
}

func newRig() *rig {
	r := &rig{Tracker: New(Config{LookupTimeout: time.Second, JobTimeout: time.Minute, Groups: 1}, noPins{})}
	r.Tick(time.Unix(1, 0))
	r.Up(1<<20, 64)
	return r
}

func (r *rig) chunks(n int) []Chunk {
	chunks := make([]Chunk, n)
	for i := range chunks {
		r.keys++
		chunks[i] = Chunk{Key: sdk.Key{byte(r.keys)}, Bytes: 8, Blocks: []kv.Block{1}}
	}
	return chunks
}

// calls returns those that go out now.
func (r *rig) calls() (calls []Job) {
	for {
		batch := r.Flush()
		calls = append(calls, batch.Calls...)
		if len(batch.Copies) == 0 {
			return calls
		}
		for _, job := range batch.Copies {
			r.Copied(job.ID, slices.Repeat([]bool{true}, len(job.Chunks)))
		}
	}
}

// start asks for one call of a kind, as far as the tracker lets a caller.
func (r *rig) start(op client.Op, chunks []Chunk) {
	switch {
	case op == client.OpStore:
		r.Store(chunks)
	case op == client.OpLookup:
		r.StartLookup([]sdk.Chunk{{Key: chunks[0].Key, Peer: chunks[0].Key.String()}}, 0)
	case r.CanLoad():
		r.StartLoad(chunks, LoadOptions{})
	}
}

func (r *rig) reply(id ID, reply client.Reply) { r.Replied(id, reply.Results, reply.Err) }

func outcomes(of ...sdk.Outcome) client.Reply {
	var reply client.Reply
	for _, outcome := range of {
		reply.Results = append(reply.Results, sdk.Result{Outcome: outcome})
	}
	return reply
}

// repeat has enough calls get a reply to open a breaker.
func (r *rig) repeat(op client.Op, reply client.Reply) {
	for range source.BreakerFailures {
		r.start(op, r.chunks(max(len(reply.Results), 1)))
		r.reply(r.calls()[0].ID, reply)
		r.calls()
	}
}

func TestOnlyFailedCallsOpenABreaker(t *testing.T) {
	for name, c := range map[string]struct {
		op    client.Op
		reply client.Reply
		opens bool
	}{
		"a store that is down":      {client.OpStore, client.Reply{Err: sdk.ErrUnavailable}, true},
		"a store that is full":      {client.OpStore, client.Reply{Err: sdk.ErrFull}, false},
		"a store that declines":     {client.OpStore, outcomes(sdk.Declined), false},
		"a store that fails a part": {client.OpStore, outcomes(sdk.Stored, sdk.Failed), false},
		"a load that fails":         {client.OpLoad, outcomes(sdk.Failed, sdk.Missing), true},
		"a load that fails a part":  {client.OpLoad, outcomes(sdk.Loaded, sdk.Failed), false},
		"a load of what is gone":    {client.OpLoad, outcomes(sdk.Missing), false},
		"a lookup that fails":       {client.OpLookup, client.Reply{Err: sdk.ErrUnavailable}, true},
	} {
		r := newRig()
		if r.repeat(c.op, c.reply); r.BreakerOpen() != c.opens {
			t.Errorf("%s: it is open: %v", name, r.BreakerOpen())
		}
	}
}

func TestAHalfOpenBreakerLetsOneProbeThrough(t *testing.T) {
	for op, worked := range map[client.Op]sdk.Outcome{client.OpLookup: sdk.Miss, client.OpLoad: sdk.Loaded, client.OpStore: sdk.Stored} {
		r := newRig()
		r.repeat(op, client.Reply{Err: sdk.ErrUnavailable})
		r.Tick(r.BreakerOpenUntil())
		for range 32 {
			r.start(op, r.chunks(1))
		}
		probes := r.calls()
		if len(probes) != 1 {
			t.Errorf("%d calls of %v went through", len(probes), op)
			continue
		}
		r.reply(probes[0].ID, outcomes(worked))
		r.calls()
		if r.BreakerOpen() {
			t.Errorf("after a %v that worked, it is still open", op)
		}
	}
}

func TestAChunkThatFailedToLoadIsDeletedOnlyForAFreshCopy(t *testing.T) {
	r := newRig()
	chunks := r.chunks(2)
	r.StartLoad(slices.Clone(chunks), LoadOptions{})
	r.reply(r.calls()[0].ID, outcomes(sdk.Failed, sdk.Missing))
	if calls := r.calls(); calls != nil {
		t.Fatalf("with no fresh copy it sent %v", calls)
	}
	r.StoreIfAbsent(slices.Clone(chunks))
	r.reply(r.calls()[0].ID, outcomes(sdk.Hit, sdk.Miss))
	calls := r.calls()
	if len(calls) != 1 || calls[0].Op != client.OpDelete || len(calls[0].Keys) != 1 || calls[0].Keys[0].Key != chunks[0].Key {
		t.Fatalf("with a fresh copy it sent %v", calls)
	}
	r.reply(calls[0].ID, client.Reply{})
	if calls := r.calls(); len(calls) != 1 || len(calls[0].Chunks) != 2 {
		t.Errorf("after the delete it sent %v", calls)
	}
}

func TestEachCallCarriesItsAttributes(t *testing.T) {
	all := kv.Attributes{Chain: 7, Tenant: sdk.Tenant{1}, Peer: "peer"}
	for op, want := range map[client.Op]kv.Attributes{
		client.OpLoad: {Tenant: all.Tenant, Peer: all.Peer}, client.OpStore: {Chain: all.Chain, Tenant: all.Tenant},
	} {
		r := newRig()
		chunks := r.chunks(1)
		chunks[0].Attributes = all
		r.start(op, chunks)
		if c := r.calls()[0].Call(make([]byte, 1<<20)).Chunks[0]; (kv.Attributes{Chain: c.Chain, Tenant: c.Tenant, Peer: c.Peer}) != want {
			t.Errorf("a %v carries %+v", op, c)
		}
	}
}

package connector_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// link keeps its calls open until a test ends them.
type link struct {
	window     []byte
	calls      []*client.Call
	violations int64
	released   bool
}

func (l *link) Send(_ []sdk.Chain, calls ...*client.Call) { l.calls = append(l.calls, calls...) }
func (l *link) Cancel(*client.Call)                       {}
func (l *link) Window() []byte                            { return l.window }
func (l *link) Concurrency() int                          { return 4 }
func (l *link) Violations() int64                         { return l.violations }
func (l *link) Release()                                  { l.released = true }

// memory has blocks of any lengths. A copy waits at the gate, if there is one.
type memory struct {
	blocks map[kv.Block][]byte
	pins   int
	gate   chan struct{}
}

func (m *memory) Pin(_ int, blocks []kv.Block)   { m.pins += len(blocks) }
func (m *memory) Unpin(_ int, blocks []kv.Block) { m.pins -= len(blocks) }

func (m *memory) Block(_ int, block kv.Block) []byte {
	if m.gate != nil {
		<-m.gate
	}
	return m.blocks[block]
}

type rig struct {
	*connector.Session
	tracker *transfer.Tracker
	memory  *memory
	link    *link
}

const timeout = time.Second

// run gives a test a connected session, with real goroutines on a fake clock.
func run(t *testing.T, test func(t *testing.T, r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{memory: &memory{blocks: map[kv.Block][]byte{1: bytes.Repeat([]byte{1}, 100), 2: bytes.Repeat([]byte{2}, 70_000)}}}
		r.tracker = transfer.New(transfer.Config{Role: sdk.Both, LookupTimeout: timeout, JobTimeout: timeout, Groups: 1}, r.memory)
		r.Session = connector.New(connector.Options{Tracker: r.tracker, Memory: r.memory})
		r.connect()
		test(t, r)
	})
}

func (r *rig) connect() {
	r.link = &link{window: make([]byte, 1<<20)}
	r.Connect(r.link)
	r.Pump()
}

func (r *rig) settle() {
	for range 3 {
		r.Pump()
		synctest.Wait()
	}
}

func (r *rig) chunk(block kv.Block) transfer.Chunk {
	return transfer.Chunk{Key: sdk.Key{byte(block)}, Bytes: len(r.memory.blocks[block]), Blocks: []kv.Block{block}}
}

func answer(call *client.Call, outcome sdk.Outcome) {
	call.Done(client.Reply{Results: slices.Repeat([]sdk.Result{{Outcome: outcome}}, len(call.Chunks))})
}

func TestValuesOfSeveralLengthsGoAndComeBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.tracker.Store([]transfer.Chunk{r.chunk(1), r.chunk(2)})
		r.settle()
		values := map[sdk.Key][]byte{}
		for _, chunk := range r.link.calls[0].Chunks {
			values[chunk.Key] = bytes.Clone(chunk.Value)
		}
		answer(r.link.calls[0], sdk.Stored)

		clear(r.memory.blocks[1])
		clear(r.memory.blocks[2])
		r.tracker.StartLoad([]transfer.Chunk{r.chunk(1), r.chunk(2)}, transfer.LoadOptions{})
		r.settle()
		for _, chunk := range r.link.calls[1].Chunks {
			copy(chunk.Value, values[chunk.Key])
		}
		answer(r.link.calls[1], sdk.Loaded)
		r.settle()

		r.Publish()
		got := r.Snapshot(0).Counters
		if want := (connector.Counters{StoredBytes: 70_100, LoadedBytes: 70_100}); got != want {
			t.Errorf("counted %+v", got)
		}
		for block, content := range r.memory.blocks {
			if bytes.Count(content, []byte{byte(block)}) != len(content) {
				t.Errorf("block %d did not come back", block)
			}
		}
	})
}

func TestAWindowAndItsBlocksOutliveTheCopiesThatUseThem(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.memory.gate = make(chan struct{})
		r.tracker.Store([]transfer.Chunk{r.chunk(1)})
		r.Pump()
		r.Disconnect(r.link)
		go r.Pump()
		synctest.Wait()
		if r.link.released || r.memory.pins == 0 {
			t.Errorf("during the copy, the window is released: %v; %d blocks are pinned", r.link.released, r.memory.pins)
		}
		close(r.memory.gate)
		synctest.Wait()
		r.Pump()
		if !r.link.released || r.memory.pins != 0 || !r.tracker.Idle() {
			t.Errorf("after the copy, the window is released: %v; %d blocks are pinned", r.link.released, r.memory.pins)
		}
	})
}

func TestNothingFromAnEarlierStartCounts(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.tracker.StartLookup([]sdk.Chunk{{Key: sdk.Key{1}}}, 0)
		r.Pump()
		earlier := r.link
		r.connect()
		answer(earlier.calls[0], sdk.Hit)
		r.Disconnect(earlier)
		r.Pump()
		if r.Link() != connector.Link(r.link) || r.link.released || r.tracker.Counts.StrayReplies > 0 {
			t.Errorf("the new start is released: %v; %+v", r.link.released, r.tracker.Counts)
		}
	})
}

func TestAReplyThatWaitedForTheHostIsNotLate(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		lookup := r.tracker.StartLookup([]sdk.Chunk{{Key: sdk.Key{1}}}, 0)
		r.Pump()
		time.Sleep(timeout / 2)
		answer(r.link.calls[0], sdk.Hit)
		time.Sleep(timeout)
		r.Pump()
		if !lookup.Hit(0) || r.tracker.Counts.Timeouts > 0 || r.tracker.LookupLatency() > timeout/2 {
			t.Errorf("hit: %v, after %v; %+v", lookup.Hit(0), r.tracker.LookupLatency(), r.tracker.Counts)
		}
	})
}

func TestAViolationThatEndsNoCallShowsOnAnIdleHost(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.link.violations++
		r.connect()
		r.Publish()
		r.link.violations++
		if got := r.Snapshot(0).ContractViolations; got != 2 {
			t.Errorf("counted %d", got)
		}
	})
}

func TestABreakerClosesOnAnIdleHost(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		for i := 0; !r.tracker.BreakerOpen(); i++ {
			r.tracker.StartLookup([]sdk.Chunk{{Key: sdk.Key{byte(i)}}}, 0)
			r.Pump()
			r.link.calls[i].Done(client.Reply{Err: sdk.ErrUnavailable})
			r.Pump()
		}
		r.Publish()
		if !r.Snapshot(0).BreakerOpen {
			t.Error("it is not shown as open")
		}
		time.Sleep(time.Minute)
		if r.Snapshot(0).BreakerOpen {
			t.Error("it is still shown as open")
		}
	})
}

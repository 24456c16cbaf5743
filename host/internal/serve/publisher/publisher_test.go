package publisher

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/vmihailenco/msgpack/v5"
	"go.uber.org/goleak"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvevents"
	"github.com/kvhost/kvhost/host/internal/serve/publisher/zmtp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const topic = "kv@pod@model"

// timeout bounds every wait. Only a failing test uses it up.
const timeout = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSettings(t *testing.T) config.KVEvents {
	dir, err := os.MkdirTemp("", "events") // Short enough for a socket's address.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	settings := config.Default().KVEvents
	settings.Topic = topic
	settings.TierBlocks = 0
	settings.Endpoint = "ipc://" + filepath.Join(dir, "events")
	settings.ReplayEndpoint = "ipc://" + filepath.Join(dir, "replay")
	return settings
}

func open(t *testing.T, settings config.KVEvents) *Publisher {
	p, err := Open(settings, "127.0.0.1:0", 16, hclog.NewNullLogger())
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

func dial(t *testing.T, endpoint string) net.Conn {
	conn, err := net.Dial(resolve(endpoint, ""))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type peer struct {
	*zmtp.Conn
	t *testing.T
}

func shakeHands(t *testing.T, conn net.Conn, socketType string) peer {
	opened, err := zmtp.Open(conn, socketType, 1<<20)
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(timeout)))
	return peer{opened, t}
}

func subscribe(t *testing.T, p *Publisher, conn net.Conn) peer {
	before := p.Counts().Subscribers
	subscriber := shakeHands(t, conn, "SUB")
	must(t, subscriber.Send([]byte("\x01kv@")))
	for giveUp := time.Now().Add(timeout); p.Counts().Subscribers == before; time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("the subscription was not taken")
		}
	}
	return subscriber
}

// receive returns the last two frames of a message that starts with the given ones.
func (p peer) receive(first ...string) (sequence uint64, batch []byte) {
	p.t.Helper()
	frames, err := p.Receive()
	must(p.t, err)
	if len(frames) != len(first)+2 {
		p.t.Fatalf("got %d frames", len(frames))
	}
	sequence = binary.BigEndian.Uint64(frames[len(first)])
	for i, want := range first {
		if string(frames[i]) != want && sequence != endOfReplay {
			p.t.Fatalf("frame %d is %q, want %q", i, frames[i], want)
		}
	}
	return sequence, frames[len(first)+1]
}

// stored takes about 5 bytes a token.
func stored(tokens int) []kvevents.Event {
	event := kvevents.Event{Kind: kvevents.BlockStored, Hashes: []uint64{1}}
	for range tokens {
		event.Tokens = append(event.Tokens, 100_000)
	}
	return []kvevents.Event{event}
}

func TestEventsHaveVLLMsForm(t *testing.T) {
	settings := newSettings(t)
	p := open(t, settings)
	subscriber := subscribe(t, p, dial(t, settings.Endpoint))
	p.Publish([]kvevents.Event{
		{Kind: kvevents.BlockStored, Hashes: []uint64{7, 8}, Tokens: []kv.Token{1, 2, 3, 4}, Salt: "tenant"},
		{Kind: kvevents.BlockStored, Hashes: []uint64{9}, Tokens: []kv.Token{5, 6}, Parent: new(uint64(8)), Medium: kvevents.Storage},
		{Kind: kvevents.BlockRemoved, Hashes: []uint64{7}, Medium: kvevents.CPU},
		{Kind: kvevents.AllBlocksCleared},
	})
	sequence, batch := subscriber.receive(topic)
	var parts []any
	must(t, msgpack.Unmarshal(batch, &parts))
	if _, isTime := parts[0].(float64); !isTime || sequence != 0 {
		t.Errorf("batch %d starts with %v", sequence, parts[0])
	}
	got, err := json.Marshal(parts[1:])
	must(t, err)
	const want = `[[` +
		`{"block_hashes":[7,8],"block_size":2,"extra_keys":[["tenant"],null],"lora_id":null,"lora_name":null,"medium":"GPU",` +
		`"parent_block_hash":null,"token_ids":[1,2,3,4],"type":"BlockStored"},` +
		`{"block_hashes":[9],"block_size":2,"lora_id":null,"lora_name":null,"medium":"STORAGE",` +
		`"parent_block_hash":8,"token_ids":[5,6],"type":"BlockStored"},` +
		`{"block_hashes":[7],"medium":"CPU","type":"BlockRemoved"},` +
		`{"type":"AllBlocksCleared"}],0]`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAStalledPeerCostsOnlyItself(t *testing.T) {
	settings := newSettings(t)
	p := open(t, settings)
	stalled := subscribe(t, p, dial(t, settings.Endpoint))
	healthy := subscribe(t, p, dial(t, settings.Endpoint))
	stalledReplay := shakeHands(t, dial(t, settings.ReplayEndpoint), "DEALER")
	dial(t, settings.Endpoint) // This one does not even shake hands.

	const batches = 500
	events := stored(20_000)
	for i := range uint64(batches) {
		p.Publish(events)
		if sequence, _ := healthy.receive(topic); sequence != i {
			t.Fatalf("the healthy subscriber got batch %d, want %d", sequence, i)
		}
		if i == batches/2 {
			must(t, stalledReplay.Send(nil, sequenceFrame(0)))
		}
	}
	kept := 0
	for _, batch := range p.history.batches {
		kept += cap(batch)
	}
	if limit := historyBytes(0, 16); kept > limit {
		t.Errorf("%d bytes are kept, past the limit of %d", kept, limit)
	}

	// When it wakes, it sees a gap in the numbers and then catches up.
	got := int64(0)
	for sequence := uint64(0); sequence < batches-1; got++ {
		sequence, _ = stalled.receive(topic)
	}
	if skipped := p.Counts().Skipped; skipped == 0 || got+skipped != batches {
		t.Errorf("of %d batches it got %d, and %d were skipped", batches, got, skipped)
	}
}

func TestAReplayPastTheHistoryHasASnapshotAndNoGap(t *testing.T) {
	settings := newSettings(t)
	settings.BufferSteps = 3
	p := open(t, settings)
	p.OnSnapshotNeeded(func() error {
		p.KeepSnapshot(slices.Concat(stored(1), stored(100_000), stored(1)))
		return nil
	})
	dealer := shakeHands(t, dial(t, settings.ReplayEndpoint), "DEALER")
	for _, c := range []struct {
		published int
		from      uint64
		// want has the events of each batch.
		want []int
	}{
		{6, 3, []int{1, 1, 1}},
		{0, 6, nil},
		{0, endOfReplay, nil},
		{0, 0, []int{0, 0, 0, 0, 0, 3}},
		{2, 4, []int{0, 3, 1, 1}},
		{2, 4, []int{0, 0, 0, 0, 0, 3}},
	} {
		for range c.published {
			p.Publish(stored(1))
		}
		must(t, dealer.Send(nil, sequenceFrame(c.from)))
		var got []int
		for sequence, batch := dealer.receive("", topic); sequence != endOfReplay; sequence, batch = dealer.receive("", topic) {
			var parts []any
			must(t, msgpack.Unmarshal(batch, &parts))
			if sequence != c.from+uint64(len(got)) {
				t.Fatalf("%+v: got batch %d after %v", c, sequence, got)
			}
			got = append(got, len(parts[1].([]any)))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAClearEmptiesTheHistoryAndLeavesNoGap(t *testing.T) {
	settings := newSettings(t)
	p := open(t, settings)
	p.Publish(stored(1))
	p.Publish(stored(1))
	p.Publish(append([]kvevents.Event{{Kind: kvevents.AllBlocksCleared}}, stored(1)...))
	p.Publish(stored(1))

	dealer := shakeHands(t, dial(t, settings.ReplayEndpoint), "DEALER")
	must(t, dealer.Send(nil, sequenceFrame(0)))
	for wanted, wantedEvents := range []int{0, 0, 2, 1} {
		sequence, batch := dealer.receive("", topic)
		var parts []any
		must(t, msgpack.Unmarshal(batch, &parts))
		if events, isList := parts[1].([]any); sequence != uint64(wanted) || !isList || len(events) != wantedEvents {
			t.Errorf("batch %d has %v, want batch %d with %d events", sequence, parts[1], wanted, wantedEvents)
		}
	}
}

func TestItConnectsAgainAndSaysGoodbye(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	settings := newSettings(t)
	settings.Endpoint = "tcp://" + listener.Addr().String()
	p, err := Open(settings, "", 16, hclog.NewNullLogger())
	must(t, err)

	first, err := listener.Accept()
	must(t, err)
	must(t, first.Close())
	second, err := listener.Accept()
	must(t, err)
	defer second.Close()
	subscriber := subscribe(t, p, second)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		p.Close()
	}()
	if _, batch := subscriber.receive(topic); !strings.Contains(string(batch), "AllBlocksCleared") {
		t.Errorf("its last batch is %q", batch)
	}
	<-closed
}

func TestABadPeerIsHungUpOn(t *testing.T) {
	settings := newSettings(t)
	p := open(t, settings)
	for name, misbehave := range map[string]func(net.Conn){
		"a request for a page": func(conn net.Conn) { _, _ = io.WriteString(conn, "GET /metrics HTTP/1.1\r\n\r\n") },
		"the wrong socket":     func(conn net.Conn) { _, _ = zmtp.Open(conn, "SUB", 1<<10) },
		"a short number":       func(conn net.Conn) { _ = shakeHands(t, conn, "DEALER").Send(nil, []byte{1}) },
		"many frames":          func(conn net.Conn) { _ = shakeHands(t, conn, "DEALER").Send(make([][]byte, 100)...) },
		"a frame of a terabyte": func(conn net.Conn) {
			shakeHands(t, conn, "DEALER")
			_, _ = conn.Write(binary.BigEndian.AppendUint64([]byte{2}, 1<<40))
		},
	} {
		conn := dial(t, settings.ReplayEndpoint)
		misbehave(conn)
		must(t, conn.SetDeadline(time.Now().Add(timeout)))
		if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
			t.Errorf("after %s the connection stays open", name)
		}
	}
	subscriber := subscribe(t, p, dial(t, settings.Endpoint))
	p.Publish(stored(1))
	subscriber.receive(topic)
}

func TestOnlyAnAbandonedSocketIsTakenOver(t *testing.T) {
	settings := newSettings(t)
	_, path := resolve(settings.ReplayEndpoint, "")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	if _, err := Open(settings, "", 16, hclog.NewNullLogger()); err == nil || !strings.Contains(err.Error(), "kv_events.replay_endpoint") {
		t.Fatalf("with the address in use, got %v", err)
	}
	listener.SetUnlinkOnClose(false)
	must(t, listener.Close())
	open(t, settings)
}

//go:build nixl

package peertest

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Enough that a read takes far longer than a signal.
const manyChunks = 24

// freezeInMidRead starts a load, and freezes the owner when the first bytes have arrived
// and the last have not. It returns the open call.
func freezeInMidRead(t *testing.T, reader, owner *host) (*client.Call, <-chan client.Reply) {
	t.Helper()
	arrived := func(chunk sdk.Chunk) bool { return !bytes.Equal(chunk.Value[:16], make([]byte, 16)) }
	for range 20 {
		reader.clearSlots()
		ended := make(chan client.Reply, 1)
		call := &client.Call{Op: client.OpLoad, Chunks: reader.naming(owner.address()), Done: func(reply client.Reply) { ended <- reply }}
		reader.Send(nil, call)
		eventually(t, "the read has begun", func() bool { return arrived(reader.chunks[0]) || len(ended) > 0 })
		owner.freeze()
		// Socket buffers do not hold the second half.
		if len(ended) == 0 && !arrived(reader.chunks[manyChunks/2]) {
			return call, ended
		}
		owner.thaw()
		<-ended
	}
	t.Fatal("the owner could not be frozen in the middle of a read")
	return nil, nil
}

func TestPeerKilledInMidRead(t *testing.T) {
	owner := startOwner(t, manyChunks, chunkBytes, nil)
	reader := startReader(t, sdk.Spec{}, owner)
	_, ended := freezeInMidRead(t, reader, owner)
	owner.kill()
	expect(t, "load", reader.describe(<-ended), "missing")
	expect(t, "lookup", reader.lookup(owner.address()), "miss")
	eventually(t, "the reads have ended", func() bool { return reader.stat("open_reads") == 0 })

	startOwner(t, manyChunks, chunkBytes, options{"listen": owner.address()})
	eventually(t, "the new owner is asked", func() bool { return reader.lookup(owner.address()) == "hit" })
	expect(t, "load from the new owner", reader.load(owner.address()), "peer")
	must(t, reader.Stop())
}

func TestLateReadLandsInNoSlot(t *testing.T) {
	owner := startOwner(t, manyChunks, chunkBytes, nil)
	healthy := startOwner(t, manyChunks, chunkBytes, nil)
	reader := startReader(t, sdk.Spec{}, owner, healthy)
	call, ended := freezeInMidRead(t, reader, owner)
	reader.Cancel(call)
	<-ended
	must(t, reader.Err()) // It would have been killed for overstaying.
	if reader.stat("open_reads") == 0 {
		t.Fatal("no read outlived its load")
	}
	expect(t, "load from another peer meanwhile", reader.load(healthy.address()), "peer")

	// The slots are the host's again.
	reader.clearSlots()
	owner.thaw()
	eventually(t, "the late reads have landed", func() bool { return reader.stat("open_reads") == 0 })
	for i, chunk := range reader.chunks {
		if bytes.Count(chunk.Value, []byte{0}) != len(chunk.Value) {
			t.Fatalf("a late read wrote to the slot of chunk %d", i)
		}
	}
	expect(t, "load after the thaw", reader.load(owner.address()), "peer")
	eventually(t, "the leases are released", func() bool { return owner.stat("leases") == 0 })
}

// A firewall that knows only of the listen port lets a lease through, and drops what goes to UCX.
func TestPeerBehindAFirewallDelaysNoOtherAndIsLeftAlone(t *testing.T) {
	const ports = "30000-30015"
	walled := start(t, 2, 1000, sdk.Spec{Env: map[string]string{"UCX_TCP_PORT_RANGE": ports}})
	walled.store(walled.chunks)
	healthy := startOwner(t, 2, 1000, nil)
	reader := startReader(t, sdk.Spec{}, walled, healthy)
	// The rule for local addresses comes first, until it is moved.
	shell(t, "ip rule add pref 2 lookup local && ip rule delete pref 0 && ip rule add pref 1 sport "+ports+" blackhole")
	defer shell(t, "ip rule delete pref 1 && ip rule add pref 0 lookup local && ip rule delete pref 2")

	call := &client.Call{Op: client.OpLoad, Chunks: reader.naming(walled.address())[:1], Done: func(client.Reply) {}}
	reader.Send(nil, call)
	eventually(t, "UCX is connecting", func() bool { return shell(t, "ss -Htn state syn-sent") != "" })
	results, err := reader.Load(t.Context(), reader.naming(healthy.address())[1:])
	must(t, err)
	expect(t, "load from another peer", results[0].Outcome, sdk.Loaded)
	expect(t, "reads that still wait for the firewall", reader.stat("open_reads"), 1)

	reader.Cancel(call)
	eventually(t, "its hits are no longer offered", func() bool { return reader.lookup(walled.address()) == "miss" })
	reader.awaitLog("a firewall")
}

func TestFrozenPeerIsAMissAndNoError(t *testing.T) {
	owner := startOwner(t, manyChunks, chunkBytes, nil)
	spec := sdk.Spec{LookupTimeout: 200 * time.Millisecond, JobTimeout: 6 * time.Second}
	reader := startReader(t, spec, owner)
	_, ended := freezeInMidRead(t, reader, owner)
	expect(t, "load", reader.describe(<-ended), "missing")
	must(t, reader.Stop())

	// This one has no open read to tell it.
	reader = startReader(t, spec, owner)
	eventually(t, "its circuit breaker is open", func() bool {
		before := reader.stat("failures")
		expect(t, "lookup", reader.lookup(owner.address()), "miss")
		return reader.stat("failures") == before
	})
}

func TestReadThatOutlivesItsLeaseIsNotUsed(t *testing.T) {
	owner := startOwner(t, manyChunks, chunkBytes, options{"lease": "4s"})
	reader := startReader(t, sdk.Spec{}, owner)
	_, ended := freezeInMidRead(t, reader, owner)
	expect(t, "load", reader.describe(<-ended), "missing")
	reader.awaitLog("the lease ended")
}

func TestLeaseOfADeadReaderExpires(t *testing.T) {
	owner := startOwner(t, manyChunks, chunkBytes, options{"lease": "4s"})
	reader := startReader(t, sdk.Spec{}, owner)
	freezeInMidRead(t, reader, owner)
	reader.freeze()
	owner.thaw()
	reader.kill()
	eventually(t, "the lease has expired", func() bool { return owner.stat("expired_leases") > 0 && owner.stat("leases") == 0 })

	// Its memory is free again.
	others := slices.Clone(owner.chunks)
	for round := range byte(3) {
		for i := range others {
			others[i].Key[31] = round + 1
		}
		owner.store(others)
	}
}

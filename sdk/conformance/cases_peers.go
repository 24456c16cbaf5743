package conformance

import (
	"fmt"
	"net"
	"sync/atomic"
)

// namedPeers names peers that have nothing to add: a listener of the suite's own, which
// no configuration can list, text that is no address, and the connector itself.
func namedPeers(t *trial) {
	t.skipUnless(t.traits().ReadsPeers, "it did not declare reads_peers")
	stranger, err := net.Listen("tcp", "127.0.0.1:0")
	t.abortOn(err)
	defer stranger.Close()
	var dialled atomic.Bool
	go func() {
		for {
			conn, err := stranger.Accept()
			if err != nil {
				return
			}
			dialled.Store(true)
			_ = conn.Close()
		}
	}()

	chunks := t.smallChunks(4)
	t.keep(chunks[:2]...)
	peers := []string{stranger.Addr().String(), "no address\n"}
	if own := t.traits().PeerAddress; own != "" {
		if _, _, err := net.SplitHostPort(own); err != nil {
			t.fail("Open", "a peer_address of the form HOST:PORT", fmt.Sprintf("%q", own))
		}
		peers = append(peers, own)
	}
	for _, peer := range peers {
		t.step = fmt.Sprintf("naming the peer %q", peer)
		lookup := t.lookupAt(peer, chunks...)
		load := &call{op: opLoad, chunks: chunks, peer: peer}
		t.do(load)
		if dialled.Load() {
			t.fail("a lookup and a load", "no connection to a peer that is not configured", "a connection")
		}
		t.expectOutcomes(lookup, chunks[2:]...)
		t.expectOutcomes(load, chunks[2:]...)
	}
}

//go:build fleet

package e2e

import (
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

// nixlPeers returns a connector for each of n hosts, which all have one list of peers.
func nixlPeers(t *testing.T, n int) (connectors []object) {
	var peers []string
	for range n {
		peers = append(peers, "127.0.0.1:"+nextPort())
	}
	for _, address := range peers {
		spec := connector("nixl", object{"library": installed(t, "FLEET_NIXL_LIBRARY"), "secret": "a secret of these tests", "listen": address, "peers": peers})
		spec["path"] = installed(t, "FLEET_NIXL_CONNECTOR")
		spec["env"] = object{"UCX_TLS": "tcp"}
		connectors = append(connectors, spec)
	}
	return connectors
}

// strictSettings make a failed load fail its request, which a lost peer must never do.
func strictSettings(model string) object {
	settings := handOffSettings(model)
	settings["scheduler"].(object)["kv_load_failure_policy"] = "fail"
	return settings
}

func TestFleetHandOffOverNIXL(t *testing.T) {
	for model := range handOffModels {
		t.Run(model, func(t *testing.T) {
			peers, settings := nixlPeers(t, 2), strictSettings(model)
			prefiller, decoder := startHost(t, peers[0], settings), startHost(t, peers[1], settings)
			router, cold := startSplitRouter(t, prefiller, decoder), startColdHost(t, settings)

			if recomputed := handOffs(t, router, decoder, cold, 100); recomputed > 0 {
				t.Errorf("the decoder computed %d tokens beside the last blocks", recomputed)
			}

			// The prefiller's connector is killed under traffic, and the host starts another.
			peer := prefiller.pluginPID()
			before := prefiller.metric("kvhost_handoffs_total")
			killed := make(chan struct{})
			go func() {
				defer close(killed)
				prefiller.until("hand-offs are under way", func() bool { return prefiller.metric("kvhost_handoffs_total") >= before+8 })
				testkit.Signal(t, peer, syscall.SIGKILL)
			}()
			handOffs(t, router, decoder, cold, 100)
			<-killed
			prefiller.until("a new connector runs", func() bool { return prefiller.metric("kvhost_connector_restarts_total") == 1 })
			decoder.until("hand-offs are whole again", func() bool { return handOffs(t, router, decoder, cold, 8) == 0 })
		})
	}
}

// prefilled is a prompt that a prefiller has computed, and what a router would tell the decoder.
type prefilled struct {
	prompt string
	params object
}

const handOffTokens = 300

func prefill(prefiller *server) prefilled {
	h := prefilled{prompt: newPrompt(handOffTokens)}
	var answer struct {
		Params object `json:"kv_transfer_params"`
	}
	request := object{"prompt": h.prompt, "max_tokens": 1, "kv_transfer_params": object{"do_remote_decode": true}}
	prefiller.decode("/v1/completions", encoded(prefiller.t, request), &answer)
	h.params = answer.Params
	return h
}

// decode checks the output, and returns how many tokens were not computed.
func (h prefilled) decode(t *testing.T, decoder, cold *server) int {
	t.Helper()
	got := decoder.completeWith(h.prompt, object{"kv_transfer_params": h.params})
	if want := cold.complete(h.prompt).text; got.text != want {
		t.Errorf("got %q from the decoder, want %q", got.text, want)
	}
	return got.cachedTokens
}

// No router gets between the two halves of a hand-off, so this test plays its part.
func TestFleetALostNIXLPeerCostsOnlyItsOwnHandOffs(t *testing.T) {
	const whole = (handOffTokens - 1) / blockTokens * blockTokens
	peers, settings := nixlPeers(t, 3), strictSettings("hybrid")
	peers[2]["role"] = "consumer"
	doomed, healthy, decoder := startHost(t, peers[0], settings), startHost(t, peers[1], settings), startHost(t, peers[2], settings)
	stranger, cold := startHost(t, nixlPeers(t, 1)[0], settings), startColdHost(t, settings)
	expectCached := func(what string, h prefilled, want int) {
		t.Helper()
		if got := h.decode(t, decoder, cold); got != want {
			t.Fatalf("%s: %d tokens were cached, want %d", what, got, want)
		}
	}

	expectCached("from a live peer", prefill(doomed), whole)
	expectCached("from a host that is not a peer", prefill(stranger), 0)
	var orphans []prefilled
	for range 100 {
		orphans = append(orphans, prefill(doomed))
	}
	killHost(doomed)
	for i, orphan := range orphans {
		expectCached("from a dead peer", orphan, 0)
		if i%20 == 19 {
			expectCached("from another peer meanwhile", prefill(healthy), whole)
		}
	}
}

//go:build mooncake

package clustertest

import (
	"math"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

func TestSecondHostHits(t *testing.T) {
	c := startCluster(t)
	for _, roles := range [][2]string{{"both", "both"}, {"producer", "consumer"}} {
		prompts := newPrompts(16, 8)
		a := replay(t, c.spec(roles[0]), prompts...)
		b := replay(t, c.spec(roles[1]), prompts...)
		t.Logf("as %v: A stored %d bytes, and B hit %d tokens", roles, a.StoredBytes, b.Hits)
		if a.Hits != 0 || b.Hits != tokens(prompts...) || b.StoredBytes != 0 {
			t.Errorf("want %d hits for B alone; A gave %+v, and B %+v", tokens(prompts...), a, b)
		}
		expectRightOutput(t, b, prompts...)
	}
}

// survives runs one host through a fault. The fault gets a function that sends the
// host prompts which the store held beforehand.
func survives(t *testing.T, fault func(c *cluster, h *host, askForOld func())) report {
	c := startCluster(t)
	old, scouts, later := newPrompts(2, 8), newPrompts(200, 1), newPrompts(16, 8)
	replay(t, c.spec("producer"), old...)
	h := startHost(t, c.spec("both"))
	h.sendUntilStored(c, 1)

	fault(c, h, func() { h.send(old...) })

	h.sendUntilStored(c, math.MaxInt)
	replay(t, c.spec("producer"), slices.Concat(scouts, later)...)
	h.sendUntilLoaded(c, scouts)
	h.send(later...)
	r := h.finish()
	t.Logf("%d requests: %+v", len(h.sent), r)
	if r.Hits < tokens(later...) {
		t.Errorf("%d tokens hit, but %d were stored after the fault", r.Hits, tokens(later...))
	}
	expectRightOutput(t, r, h.sent...)
	return r
}

func TestKilledHolder(t *testing.T) {
	r := survives(t, func(c *cluster, _ *host, askForOld func()) {
		kill(c.holders[0])
		askForOld()
		c.awaitSegments(1)
	})
	if r.Restarts != 0 {
		t.Errorf("%d restarts", r.Restarts)
	}
}

func TestKilledMaster(t *testing.T) {
	r := survives(t, func(c *cluster, h *host, askForOld func()) {
		kill(c.master)
		askForOld()
		eventually(t, "a warning", func() bool { return h.log.Has("Mooncake is down") })
		c.startMaster()
		c.awaitSegments(2)
	})
	if r.Restarts != 0 {
		t.Errorf("%d restarts", r.Restarts)
	}
}

func TestKilledSidecar(t *testing.T) {
	r := survives(t, func(_ *cluster, h *host, askForOld func()) {
		testkit.Signal(t, h.sidecarPID(), syscall.SIGKILL)
		askForOld()
		eventually(t, "a warning", func() bool { return h.log.Has("restarting") })
	})
	if r.Restarts != 1 {
		t.Errorf("%d restarts, want the sidecar's alone", r.Restarts)
	}
}

func TestMultiJoinsAHeadOnDiskToATailInMooncake(t *testing.T) {
	c := startCluster(t)
	diskOptions := map[string]any{"memory": 0, "disk": map[string]any{"path": t.TempDir(), "size": "64MiB"}}
	disk := func(role string) spec { return connectorSpec("offloading", role, diskOptions) }
	multi := func(children ...spec) spec {
		return connectorSpec("multi", "both", map[string]any{"connectors": children})
	}
	whole := newPrompts(1, 8)[0]
	head, tail := whole[:3], whole[3:]
	replay(t, disk("producer"), head)
	replay(t, multi(disk("consumer"), c.spec("producer")), whole)
	if onDisk, shared := replay(t, disk("consumer"), whole), replay(t, c.spec("consumer"), whole); onDisk.Hits != tokens(head) || shared.Hits != 0 {
		t.Fatalf("the prefix is not split: alone, the disk hits %d tokens and Mooncake %d", onDisk.Hits, shared.Hits)
	}

	r := replay(t, multi(disk("both"), c.spec("both")), whole)
	t.Logf("%+v", r)
	byChild := map[string]int{}
	for source, bytes := range r.BytesBySource {
		child, _, _ := strings.Cut(source, "/")
		byChild[child] += bytes / bytesPerToken
	}
	if r.Hits != tokens(whole) || byChild["offloading"] != tokens(head) || byChild["mooncake"] != tokens(tail) {
		t.Errorf("%d tokens hit, from %v; want %d from the disk and %d from Mooncake", r.Hits, byChild, tokens(head), tokens(tail))
	}
	expectRightOutput(t, r, whole)
}

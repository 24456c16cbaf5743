//go:build nixl

package peertest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// kvhost runs the built programs, with the connector found by its name.
func kvhost(t *testing.T, given options, args ...string) (string, error) {
	t.Helper()
	config, err := json.Marshal(options{"connector": options{"name": "nixl", "options": withDefaults(given)}})
	must(t, err)
	path := filepath.Join(t.TempDir(), "kvhost.json")
	must(t, os.WriteFile(path, config, 0o600))
	cmd := exec.Command(filepath.Join(bin, "kvhost"), append(args, "--config", path)...)
	cmd.Env = append(os.Environ(), "PATH="+bin)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestConformance(t *testing.T) {
	output, err := kvhost(t, options{"memory": "48MiB"}, "conform", "--search=2s")
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	t.Log(output[strings.LastIndex(output, "\nnixl:")+1:])
}

func TestRefusals(t *testing.T) {
	for refusal, given := range map[string]options{
		"pip install --no-deps --target DIR nixl-cu12==" + strings.TrimPrefix(filepath.Base(library), "nixl-"): {"library": t.TempDir()},
		"name an address of this machine": {"listen": "192.0.2.1:5600"},
	} {
		if output, err := kvhost(t, given, "check"); err == nil || !strings.Contains(output, refusal) {
			t.Errorf("got %v, want the refusal %q:\n%s", err, refusal, output)
		}
	}
}

// A reload starts the new process before it stops the old.
func TestSuccessorTakesOverThePort(t *testing.T) {
	old := startOwner(t, 2, 1000, nil)
	reader := startReader(t, sdk.Spec{}, old)
	expect(t, "load", reader.load(old.address()), "peer")
	successor := startOwner(t, 1, 1000, options{"listen": old.address()})
	expect(t, "address", successor.address(), old.address())
	successor.awaitLog("until its port is free")
	must(t, old.Stop())
	eventually(t, "the successor is read", func() bool { return reader.load(old.address()) == "peer missing" })
}

func TestReadsWhatThePeerHas(t *testing.T) {
	for name, size := range map[string]struct{ chunks, payload int }{
		"values longer than a staging buffer": {12, chunkBytes},
		"the most keys of a call":             {4096, 1001},
	} {
		t.Run(name, func(t *testing.T) {
			owner := startOwner(t, size.chunks, size.payload, nil)
			reader := start(t, size.chunks, size.payload, sdk.Spec{Options: options{"peers": []string{owner.address()}}})
			must(t, owner.Delete(t.Context(), []sdk.Key{owner.chunks[5].Key}))
			reader.store(reader.chunks[:2])

			expect(t, "lookup without a peer", reader.lookup(""), "hit miss")
			expect(t, "load without a peer", reader.load(""), "memory missing")
			expect(t, "lookup", reader.lookup(owner.address()), "hit miss hit")
			expect(t, "load", reader.load(owner.address()), "memory peer missing peer")
			eventually(t, "the lease is released", func() bool { return owner.stat("leases") == 0 })
			expect(t, "expired leases", owner.stat("expired_leases"), 0)
			expect(t, "leased bytes", owner.stat("leased_bytes"), int64((size.chunks-3)*len(owner.chunks[0].Value)))
			must(t, reader.Stop())
			must(t, owner.Stop())
		})
	}
}

// The owner has room for half of the keys, so it reuses memory all the time.
func TestReadsAreWholeWhileTheOwnerEvicts(t *testing.T) {
	owner := start(t, 32, 1<<20, sdk.Spec{Options: options{"memory": "17MiB"}})
	for i := range owner.chunks {
		owner.store(owner.chunks[i : i+1])
	}
	readers := []*host{startReader(t, sdk.Spec{}, owner), startReader(t, sdk.Spec{}, owner)}
	done := make(chan struct{})
	var storing, loading sync.WaitGroup
	storing.Go(func() {
		for i := 0; ; i = (i + 1) % len(owner.chunks) {
			select {
			case <-done:
				return
			default:
				_, _ = owner.Store(t.Context(), owner.chunks[i:i+1]) // It declines while leases fill its memory.
			}
		}
	})
	for _, reader := range readers {
		loading.Go(func() {
			for range 20 {
				if got := reader.load(owner.address()); strings.Contains(got, "WRONG") || !strings.Contains(got, "peer") {
					t.Errorf("load: got %s, want whole chunks from the peer", got)
				}
			}
		})
	}
	loading.Wait()
	close(done)
	storing.Wait()
}

func TestValueOfAnotherLengthIsMissing(t *testing.T) {
	owner := startOwner(t, 2, 2000, nil)
	for _, payload := range []int{1000, 3000} {
		reader := start(t, 2, payload, sdk.Spec{Options: options{"peers": []string{owner.address()}}})
		expect(t, fmt.Sprintf("load into %d bytes", payload), reader.load(owner.address()), "missing")
	}
}

func TestDeleteReachesTheSource(t *testing.T) {
	owner := startOwner(t, 2, 1000, nil)
	reader := startReader(t, sdk.Spec{}, owner)
	expect(t, "load", reader.load(owner.address()), "peer")
	must(t, reader.Delete(t.Context(), []sdk.Key{reader.chunks[0].Key}))
	expect(t, "lookup", reader.lookup(owner.address()), "miss hit")
}

func TestOnlyConfiguredPeersWithTheSecretAreRead(t *testing.T) {
	listed := startOwner(t, 2, 1000, options{"secret": secret + ", but another"})
	unlisted := startOwner(t, 2, 1000, nil)
	reader := startReader(t, sdk.Spec{}, listed)
	for _, owner := range []*host{listed, unlisted} {
		expect(t, "lookup", reader.lookup(owner.address()), "miss")
		expect(t, "load", reader.load(owner.address()), "missing")
		expect(t, "leased bytes", owner.stat("leased_bytes"), 0)
	}
	reader.awaitLog("does not know the secret")
	reader.awaitLog("not in peers")
	expect(t, "calls that named an unknown peer", reader.stat("unknown_peer_calls"), 2)
}

func TestPeersOnLoopbackListenNowhereElse(t *testing.T) {
	// The namespace is the tests' own. UCX would use any interface that has an address.
	shell(t, "ip link add near type veth peer name far && ip address add 192.0.2.1/24 dev near && ip link set near up && ip link set far up")
	defer shell(t, "ip link delete near")
	unshare, err := exec.LookPath("unshare")
	must(t, err)
	listeners := func(listen string) string {
		window, err := client.NewWindow(4096)
		must(t, err)
		defer window.Close()
		// UCX finds interfaces in /sys, which shows this namespace's only if it is mounted here.
		spec := sdk.Spec{
			Path:    sdk.Path(unshare),
			Args:    []string{"--mount", "sh", "-c", `mount -t sysfs sysfs /sys && exec "$0"`, filepath.Join(bin, "kvhost-connector-nixl")},
			Options: withDefaults(options{"listen": listen}),
		}
		p, err := client.Start(t.Context(), spec, sdk.Env{Window: window.Bytes(), WindowPath: window.Path()})
		must(t, err)
		defer func() { must(t, p.Stop()) }()
		return shell(t, "ss -Hltn 'not src 127.0.0.1 and not src [::1]'")
	}
	expect(t, "other listeners", listeners("127.0.0.1:0"), "")
	expect(t, "listeners of a host that others can reach", strings.Count(listeners("192.0.2.1:0"), "192.0.2.1:"), 2)
}

func TestAnEnginesTelemetrySettingsOpenNoPort(t *testing.T) {
	t.Setenv("NIXL_TELEMETRY_ENABLE", "y")
	t.Setenv("NIXL_TELEMETRY_EXPORTER", "prometheus")
	t.Setenv("NIXL_TELEMETRY_PROMETHEUS_PORT", "19464")
	startOwner(t, 1, 100, nil)
	expect(t, "listeners on that port", shell(t, "ss -Hltn sport = :19464"), "")
}

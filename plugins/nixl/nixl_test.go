package nixl

import (
	"bytes"
	"crypto/tls"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/plugins/nixl/internal/agent"
	"github.com/kvhost/kvhost/sdk"
)

// These tests need no NIXL. Those in peertest do.

const testSecret = "a secret of these tests"

var testEnv = sdk.Env{MaxValueBytes: 4096, LookupTimeout: time.Minute, JobTimeout: time.Minute, Logger: hclog.NewNullLogger()}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	for _, test := range []struct {
		key   string
		value any
		want  string
	}{
		{"secret", "short", "secret: needs at least 16"},
		{"peers", []any{"a:1", "b"}, `peers[1]: "b"`},
		{"peers", []any{"http://a:1"}, "peers[0]"},
		{"peers", []any{"a/b:1"}, "peers[0]"},
		{"peers", []any{"a:0"}, "peers[0]"},
		{"peers", []any{"a:65536"}, "peers[0]"},
		{"peers", []any{":5600"}, "peers[0]"},
		{"listen", "5600", "listen:"},
		{"listen", "0.0.0.0:5600", "advertise: is needed"},
		{"listen", "[::0]:5600", "advertise: is needed"},
		{"advertise", "0.0.0.0:5600", "advertise:"},
		{"memory", "1KiB", "cannot hold one chunk"},
		{"memory", "1000TiB", "available"},
		{"lease", "0s", "lease:"},
		{"library", t.TempDir(), "pip install"},
	} {
		_, err := Plugin().Open(t.Context(), testEnv, map[string]any{"secret": testSecret, "memory": "1MiB", test.key: test.value})
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: %v gave %v, want %q", test.key, test.value, err, test.want)
		}
	}
}

func TestANameOnlyChoosesAmongPeers(t *testing.T) {
	c := &connector{logger: testEnv.Logger, peers: map[string]*peer{canonical("Prefill-0:5600"): {}, canonical("[fd00::0:7]:5600"): {}}}
	for name, known := range map[string]bool{
		"prefill-0:5600": true, "PREFILL-0:05600": true, "[fd00::7]:5600": true,
		"prefill-0:5601": false, "prefill-0": false, "prefill-0.example:5600": false, "x@prefill-0:5600": false, "prefill-0:5600/x": false, "": false,
	} {
		if got := c.choosePeer(name) != nil; got != known {
			t.Errorf("%q: chosen is %v, want %v", name, got, known)
		}
	}
}

func TestOwnerAnswersOnlyThoseWithTheSecret(t *testing.T) {
	trustIn := func(secret string) trust {
		derived, err := newTrust(secret)
		if err != nil {
			t.Fatal(err)
		}
		return derived
	}
	o := options{Listen: "127.0.0.1:0", Memory: 1 << 20}
	tier, err := newMemory(testEnv, o)
	if err != nil {
		t.Fatal(err)
	}
	owner, err := listen(o, trustIn(testSecret), tier, agent.Identity{}, testEnv.Logger)
	if err != nil {
		t.Fatal(err)
	}
	defer owner.close()

	// The last two accept the owner, so only the owner can refuse them.
	for name, test := range map[string]struct {
		certificates []tls.Certificate
		answered     bool
	}{
		"the secret":     {trustIn(testSecret).config.Certificates, true},
		"another secret": {trustIn(testSecret + "!").config.Certificates, false},
		"no certificate": {nil, false},
	} {
		client := trustIn(testSecret)
		client.config.Certificates = test.certificates
		p := newPeer(owner.address, client, nil, testEnv)
		if answered := p.lookup(t.Context(), []sdk.Chunk{{}}) != nil; answered != test.answered {
			t.Errorf("with %s: answered is %v, want %v", name, answered, test.answered)
		}
	}
}

func TestBatchesCoverEverySlotExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		remote := rapid.SliceOfN(rapid.Byte(), 64, 64).Draw(t, "the owner's memory")
		size := rapid.IntRange(1, 40).Draw(t, "size")
		var parts []agent.Extent
		var want []byte
		for range rapid.IntRange(1, 6).Draw(t, "parts") {
			part := agent.Extent{Address: rapid.Uint64Range(0, 32).Draw(t, "address"), Length: rapid.Uint64Range(1, 32).Draw(t, "length")}
			parts = append(parts, part)
			want = append(want, remote[part.Address:][:part.Length]...)
		}
		for _, wrong := range []int{len(want) - 1, len(want) + 1} {
			if _, fit := spansOf(parts, make([]byte, wrong)); fit {
				t.Fatalf("%d bytes fit a slot of %d", len(want), wrong)
			}
		}
		slot := make([]byte, len(want))
		spans, _ := spansOf(parts, slot)
		for _, batch := range pack(spans, size) {
			room := size
			for _, s := range batch {
				room -= copy(s.into, remote[s.from:])
			}
			if room < 0 {
				t.Fatalf("a batch overruns its buffer by %d bytes", -room)
			}
		}
		if !bytes.Equal(slot, want) {
			t.Fatalf("got %x, want %x", slot, want)
		}
	})
}

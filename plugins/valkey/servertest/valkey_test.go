//go:build valkey

package servertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

var search = flag.Duration("search", 2*time.Second, "how long the conformance suite searches, for each kind of server")

func TestConformance(t *testing.T) {
	for name, start := range map[string]func(*testing.T) ([]*server, options){
		"Redis that evicts": func(t *testing.T) ([]*server, options) {
			s := startServer(t, redisServer, "--maxmemory", "200mb", "--maxmemory-policy", "allkeys-lru")
			return []*server{s}, s.options(options{"ttl": "1h"})
		},
		"Valkey with TLS and a user": func(t *testing.T) ([]*server, options) {
			s, given := startSecured(t)
			return []*server{s}, given
		},
		"a cluster": func(t *testing.T) ([]*server, options) {
			nodes := startCluster(t)
			return nodes, nodes[0].options(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers, given := start(t)
			conformance.Test(t, conformance.Config{
				Spec: sdk.Spec{Options: given}, Destructive: true, Search: *search,
				StopStore: func(context.Context) error {
					for _, s := range servers {
						s.kill()
					}
					return nil
				},
				StartStore: func(context.Context) error {
					for _, s := range servers {
						s.start(t)
					}
					if len(servers) > 1 {
						awaitCluster(t, servers)
					}
					return nil
				},
			})
		})
	}
}

func newChunks(count, size int) []sdk.Chunk {
	chunks := make([]sdk.Chunk, count)
	for i := range chunks {
		chunks[i].Value = make([]byte, size)
		_, _ = rand.Read(chunks[i].Key[:])
		_, _ = rand.Read(chunks[i].Value)
	}
	return chunks
}

func store(t *testing.T, connector sdk.Connector, chunks []sdk.Chunk) {
	t.Helper()
	if outcomes, err := connector.Store(t.Context(), chunks); err != nil || slices.Min(outcomes) != sdk.Stored || slices.Max(outcomes) != sdk.Stored {
		t.Fatalf("storing gave %v and %v", outcomes, err)
	}
}

// loaded counts the chunks that load, and checks their bytes.
func loaded(t *testing.T, connector sdk.Connector, chunks []sdk.Chunk) (count int) {
	t.Helper()
	for _, chunk := range chunks {
		slot := sdk.Chunk{Key: chunk.Key, Value: make([]byte, len(chunk.Value))}
		if results, err := connector.Load(t.Context(), []sdk.Chunk{slot}); err == nil && results[0].Outcome == sdk.Loaded {
			count++
			if !bytes.Equal(slot.Value, chunk.Value) {
				t.Fatal("a chunk came back changed")
			}
		}
	}
	return count
}

func TestNoCommandCarriesALargeValue(t *testing.T) {
	t.Parallel()
	// This server drops a client that sends or leaves unread more than that.
	s := startServer(t, valkeyServer, "--proto-max-bulk-len", "1mb", "--client-output-buffer-limit", "normal", "4mb", "0", "0")
	connector, chunks := open(t, s.options(nil)), newChunks(2, 40<<20+1)
	store(t, connector, chunks)
	if got, keys := loaded(t, connector, chunks), s.DBSize(t.Context()).Val(); got != 2 || keys != 2 {
		t.Errorf("%d chunks loaded, from %d keys", got, keys)
	}
}

func TestChunksExpireOnlyWithATTL(t *testing.T) {
	t.Parallel()
	s := startServer(t, valkeyServer)
	kept, brief := newChunks(1, 3<<20), newChunks(1, 3<<20)
	store(t, open(t, s.options(nil)), kept)
	store(t, open(t, s.options(options{"ttl": "50ms"})), brief)
	testkit.Eventually(t, "one chunk has expired", func() bool { return s.DBSize(t.Context()).Val() == 1 })
	if ttl := s.TTL(t.Context(), "kvhost:"+kept[0].Key.String()).Val(); ttl != -1 {
		t.Errorf("the other has the TTL %v", ttl)
	}
}

func TestAFullServerDeclinesAndStillServes(t *testing.T) {
	t.Parallel()
	s := startServer(t, valkeyServer, "--maxmemory", "12mb")
	chunks := newChunks(1, 3<<20)
	store(t, open(t, s.options(nil)), chunks)
	connector := open(t, s.options(nil))
	if outcomes, err := connector.Store(t.Context(), newChunks(1, 20<<20)); err != nil || outcomes[0] != sdk.Declined {
		t.Errorf("got %v and %v", outcomes, err)
	}
	s.do(t, "config", "set", "maxmemory", "1")
	if got, keys := loaded(t, open(t, s.options(nil)), chunks), s.DBSize(t.Context()).Val(); got != 1 || keys != 1 {
		t.Errorf("%d chunks loaded, from %d keys", got, keys)
	}
}

func TestAChunkThatLostPiecesAsItWasStoredIsNotKept(t *testing.T) {
	t.Parallel()
	s := startServer(t, valkeyServer, "--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru")
	connector, chunks := open(t, s.options(nil)), newChunks(1, 20<<20)
	if outcomes, err := connector.Store(t.Context(), chunks); err != nil || outcomes[0] != sdk.Declined || s.DBSize(t.Context()).Val() != 0 {
		t.Errorf("got %v and %v, and the keys %v", outcomes, err, s.Keys(t.Context(), "*").Val())
	}
}

func TestAServerThatWasKilledWorksAgainAtOnce(t *testing.T) {
	t.Parallel()
	s, given := startSecured(t)
	connector, chunks := open(t, given), newChunks(32, 1000)
	store(t, connector, chunks)
	s.kill()
	s.start(t)
	store(t, connector, chunks)

	s.kill()
	if _, err := tryOpen(t, given); !errors.Is(err, sdk.ErrUnavailable) {
		t.Errorf("opening meanwhile gave %v", err)
	}
	for range 10 {
		if _, err := connector.Store(t.Context(), chunks); err == nil {
			t.Fatal("a store worked without the server")
		}
	}
	s.start(t)
	store(t, connector, chunks)
}

func TestCallsToAFrozenServerEndWhenCancelled(t *testing.T) {
	t.Parallel()
	s := startServer(t, valkeyServer)
	connector, chunks := open(t, s.options(nil)), newChunks(2, 3<<20)
	store(t, connector, chunks)
	thaw := testkit.Freeze(t, s.process.PID())
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { _, err := connector.Lookup(ctx, chunks); return err },
		func(ctx context.Context) error { _, err := connector.Load(ctx, chunks); return err },
		func(ctx context.Context) error { _, err := connector.Store(ctx, chunks); return err },
		connector.(sdk.Resetter).Reset,
	} {
		// The client would notice a deadline by itself.
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*time.Millisecond, cancel)
		if err := call(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	thaw()
	store(t, connector, chunks)
}

func TestAClusterThatLosesANodeServesTheRest(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	connector, chunks := open(t, nodes[0].options(nil)), newChunks(48, 1000)
	store(t, connector, chunks)
	lost := int(nodes[0].DBSize(t.Context()).Val())
	nodes[0].kill()

	for _, connector := range []sdk.Connector{connector, open(t, nodes[0].options(options{"nodes": []any{nodes[1].address()}}))} {
		outcomes, err := connector.Lookup(t.Context(), chunks)
		hits := slices.DeleteFunc(outcomes, func(o sdk.Outcome) bool { return o != sdk.Hit })
		if got := loaded(t, connector, chunks); err != nil || lost == 0 || len(hits) != len(chunks)-lost || got != len(hits) {
			t.Errorf("with %d chunks lost, %d hit and %d loaded: %v", lost, len(hits), got, err)
		}
		if connector.(sdk.TenantDropper).DropTenant(t.Context(), sdk.Tenant{1}) == nil {
			t.Error("an erasure that missed a node claimed success")
		}
	}
	nodes[0].start(t)
	testkit.Eventually(t, "all chunks are stored again", func() bool {
		_, _ = connector.Store(t.Context(), chunks)
		return loaded(t, connector, chunks) == len(chunks)
	})
}

func TestAnErasureClaimsNoSuccessWhileAChunkIsOnItsWayToANewNode(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	from, to := nodes[0], startServer(t, valkeyServer, "--cluster-enabled", "yes")
	to.do(t, "cluster", "meet", "127.0.0.1", from.port)
	nodes = append(nodes, to)
	awaitCluster(t, nodes)
	fromID, toID := from.ClusterMyID(t.Context()).Val(), to.ClusterMyID(t.Context()).Val()
	testkit.Eventually(t, "all know the new node", func() bool {
		return !slices.ContainsFunc(nodes, func(s *server) bool { return !strings.Contains(s.ClusterNodes(t.Context()).Val(), toID) })
	})
	connector, chunks := open(t, from.options(nil)), newChunks(48, 1000)
	erased := func() bool { return connector.(sdk.Resetter).Reset(t.Context()) == nil }
	testkit.Eventually(t, "an erasure succeeds beside a node without slots", erased)

	// With the manual's permissions, the client does not learn of such a node.
	for _, node := range nodes {
		node.do(t, "acl", "setuser", "default", "-cluster|shards")
	}
	store(t, connector, chunks)
	slot := from.ClusterKeySlot(t.Context(), from.RandomKey(t.Context()).Val()).Val()
	to.do(t, "cluster", "setslot", slot, "importing", fromID)
	from.do(t, "cluster", "setslot", slot, "migrating", toID)
	for _, name := range from.ClusterGetKeysInSlot(t.Context(), int(slot), len(chunks)).Val() {
		from.do(t, "migrate", "127.0.0.1", to.port, name, 0, testkit.Timeout.Milliseconds())
	}
	if err := connector.(sdk.Resetter).Reset(t.Context()); err == nil || !strings.Contains(err.Error(), "resharded") {
		t.Errorf("got %v, and the new node has %d chunks", err, to.DBSize(t.Context()).Val())
	}

	for _, node := range slices.Backward(nodes) {
		node.do(t, "cluster", "setslot", slot, "node", toID)
	}
	testkit.Eventually(t, "an erasure succeeds", erased)
	for _, node := range nodes {
		if left := node.Keys(t.Context(), "*").Val(); len(left) > 0 {
			t.Errorf("these were left: %v", left)
		}
	}
}

func TestOpeningNamesWhatIsRefused(t *testing.T) {
	t.Parallel()
	s, given := startSecured(t)
	refused := func(changes options, want string) {
		t.Helper()
		changed := maps.Clone(given)
		maps.Copy(changed, changes)
		if _, err := tryOpen(t, changed); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%v: got %v, want %q", changes, err, want)
		}
	}
	refused(options{"password": "hunter3"}, "password: cannot connect")
	refused(options{"ca_bundle": ""}, "ca_bundle: the server is not trusted")
	refused(options{"cert_file": "", "key_file": ""}, "a client's certificate")
	for command, action := range map[string]string{"touch": "look up", "hget": "load", "unlink": "delete", "scan": "list", "hset": "store", "rename": "store"} {
		s.do(t, "acl", "setuser", "kv", "-"+command)
		refused(nil, "cannot "+action)
		s.do(t, "acl", "setuser", "kv", "+"+command)
	}
	if keys := s.Keys(t.Context(), "*").Val(); len(keys) > 0 {
		t.Errorf("probes were left: %v", keys)
	}
}

func TestOpeningAClusterTriesWhatAPurgeNeeds(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	for _, node := range nodes {
		node.do(t, "acl", "setuser", "default", "-cluster|nodes")
	}
	if _, err := tryOpen(t, nodes[0].options(nil)); err == nil || !strings.Contains(err.Error(), "cannot list the cluster's nodes") {
		t.Errorf("got %v", err)
	}
}

func TestChunksOfTheExampleConnectorStillHitAndOtherKeysAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := startServer(t, valkeyServer)
	old, fresh := newChunks(1, 3<<20), newChunks(1, 1000)
	s.do(t, "set", "kvhost:"+old[0].Key.String(), old[0].Value)
	s.do(t, "set", "somebody else's", "value")
	connector := open(t, s.options(nil))
	store(t, connector, fresh)
	err := connector.(sdk.Resetter).Reset(t.Context())
	if !errors.Is(err, sdk.ErrDenied) || loaded(t, connector, old) != 1 || loaded(t, connector, fresh) != 0 || s.DBSize(t.Context()).Val() != 2 {
		t.Errorf("got %v, and the keys %v", err, s.Keys(t.Context(), "*").Val())
	}
}

func TestASecondHostHitsWhatTheFirstStored(t *testing.T) {
	t.Parallel()
	url := "--set=connector.options.url=redis://" + startCluster(t)[1].address()
	type report struct {
		Hits   int    `json:"external_hit_tokens"`
		Digest string `json:"output_digest"`
	}
	var cold, warm report
	for _, into := range []*report{&cold, &warm} {
		output, err := exec.Command(kvhost, "replay", "--connector=valkey", url, "--limit=50", "--json").Output()
		if err = errors.Join(err, json.Unmarshal(output, into)); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	}
	if warm.Hits <= cold.Hits || warm.Digest != cold.Digest || cold.Digest == "" {
		t.Errorf("first %+v, then %+v", cold, warm)
	}
}

//go:build mooncake

package clustertest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/conformance"
)

// connector is the plugin's process, driven without a host.
type connector struct {
	*client.Process
	t      *testing.T
	window []byte
	log    *testkit.Log
}

func discovery() sdk.Discovery {
	return sdk.Discovery{Builtin: map[string][]string{"mooncake": {kvhost, "plugin", "mooncake"}}}
}

func openConnector(t *testing.T, namespace string, options map[string]any) *connector {
	t.Helper()
	return openForValues(t, namespace, options, 1<<20)
}

const windowBytes = 128 << 20

func openForValues(t *testing.T, namespace string, options map[string]any, maxValueBytes int) *connector {
	t.Helper()
	window, err := client.NewWindow(windowBytes)
	must(t, err)
	c := &connector{t: t, window: window.Bytes(), log: &testkit.Log{}}
	c.Process, err = client.Start(t.Context(), sdk.Spec{Name: "mooncake", Options: options, JobTimeout: timeout}, sdk.Env{
		Namespace: namespace, Window: c.window, WindowPath: window.Path(), MaxValueBytes: maxValueBytes,
		Discovery: discovery(), Logger: hclog.New(&hclog.LoggerOptions{Output: c.log}),
	})
	must(t, err)
	t.Cleanup(func() {
		if err := errors.Join(c.Stop(), window.Close()); err != nil || t.Failed() {
			t.Errorf("stopping gave %v; the connector said:\n%s", err, c.log)
		}
	})
	return c
}

// fresh returns chunks with new keys and values, at the start of the window.
func (c *connector) fresh(n, size int) []sdk.Chunk {
	chunks := make([]sdk.Chunk, n)
	for i := range chunks {
		chunks[i] = sdk.Chunk{Position: sdk.Chunks(i), Value: c.window[i*size:][:size]}
		rand.Read(chunks[i].Key[:])
		rand.Read(chunks[i].Value)
	}
	return chunks
}

// roundTrip stores chunks, wipes their slots and loads them again.
func (c *connector) roundTrip(chunks []sdk.Chunk) error {
	var want [][]byte
	for _, chunk := range chunks {
		want = append(want, bytes.Clone(chunk.Value))
	}
	if _, err := c.Store(c.t.Context(), chunks); err != nil {
		return err
	}
	for _, chunk := range chunks {
		clear(chunk.Value)
	}
	results, err := c.Load(c.t.Context(), chunks)
	for i, result := range results {
		if result.Outcome != sdk.Loaded {
			return fmt.Errorf("chunk %d is %v", i, result.Outcome)
		} else if !bytes.Equal(chunks[i].Value, want[i]) {
			c.t.Fatalf("chunk %d was loaded with other bytes", i)
		}
	}
	return err
}

func (c *connector) awaitRoundTrip() {
	c.t.Helper()
	eventually(c.t, "a round trip", func() bool { return c.roundTrip(c.fresh(8, 100)) == nil })
}

func (c *connector) expect(want sdk.Outcome, chunks []sdk.Chunk) {
	c.t.Helper()
	got, err := c.Lookup(c.t.Context(), chunks)
	if err != nil || !slices.Equal(got, slices.Repeat([]sdk.Outcome{want}, len(chunks))) {
		c.t.Fatalf("lookup gave %v, %v; want all %v", got, err, want)
	}
}

func TestConformance(t *testing.T) {
	spec := sdk.Spec{Name: "mooncake", Options: startCluster(t).options()}
	conformance.Test(t, conformance.Config{Spec: spec, Discovery: discovery(), Destructive: true, Timeout: timeout, Search: 5 * time.Second})
}

func TestAwkwardBatches(t *testing.T) {
	c := openForValues(t, "", startCluster(t).options(), windowBytes)
	must(t, c.roundTrip(c.fresh(4096, 4096)))
	must(t, c.roundTrip(c.fresh(1, 100<<20)))

	twice := c.fresh(2, 100)
	twice[1].Key = twice[0].Key
	copy(twice[1].Value, twice[0].Value)
	must(t, c.roundTrip(twice))
}

func TestDeleteAndResetPassLeasesButNotNamespaces(t *testing.T) {
	options := startCluster(t).options()
	ours, theirs := openConnector(t, ".*", options), openConnector(t, ".*/more", options)
	dropped, kept := ours.fresh(4, 100), theirs.fresh(4, 100)
	must(t, errors.Join(ours.roundTrip(dropped), theirs.roundTrip(kept)))

	must(t, ours.Delete(t.Context(), []sdk.Key{dropped[0].Key}))
	ours.expect(sdk.Miss, dropped[:1])
	ours.expect(sdk.Hit, dropped[1:])
	must(t, ours.Reset(t.Context()))
	ours.expect(sdk.Miss, dropped)
	theirs.expect(sdk.Hit, kept)
}

func TestStoreThatIsDownAtStart(t *testing.T) {
	cluster := plannedCluster(t)
	c := openConnector(t, "", cluster.options())
	eventually(t, "a warning", func() bool { return c.log.Has("Mooncake is down") })
	if _, err := c.Lookup(t.Context(), c.fresh(1, 1)); !errors.Is(err, sdk.ErrUnavailable) {
		t.Errorf("lookup gave %v", err)
	}
	cluster.startMaster()
	eventually(t, "the probe's warning", func() bool { return c.log.Has("no segment holder has room") })
	eventually(t, "its health to say so", func() bool { return strings.Contains(c.problem(), "cannot store a test value") })
	cluster.startHolder()
	eventually(t, "it is healthy without a call", func() bool { return c.problem() == "" })
	c.awaitRoundTrip()
}

func TestEmbeddedSegmentFromVLLMsFile(t *testing.T) {
	cluster := plannedCluster(t)
	cluster.startMaster()
	file := filepath.Join(t.TempDir(), "mooncake.json")
	must(t, os.WriteFile(file, fmt.Appendf(nil,
		`{"mode": "embedded", "master_server_address": %q, "protocol": "tcp", "global_segment_size": "64MB"}`, cluster.address()), 0o600))
	lender := openConnector(t, "", map[string]any{"config_file": file, "python": cluster.options()["python"]})
	lender.awaitRoundTrip()
	chunks := lender.fresh(4, 100)
	must(t, lender.roundTrip(chunks))

	other := openConnector(t, "", cluster.options())
	other.awaitRoundTrip()
	other.expect(sdk.Hit, chunks)
	must(t, lender.Stop())
	other.expect(sdk.Miss, chunks)
}

func TestReplicaSurvivesItsTwin(t *testing.T) {
	cluster := plannedCluster(t)
	cluster.startMaster("--client_ttl=600")
	cluster.startHolder()
	cluster.startHolder()
	cluster.awaitSegments(2)
	options := cluster.options()
	options["replicas"] = 2
	c := openConnector(t, "", options)
	chunks := c.fresh(32, 100)
	must(t, c.roundTrip(chunks))
	want := bytes.Clone(c.window[:32*100])
	kill(cluster.holders[0]) // The master goes on naming it.
	clear(c.window[:32*100])
	if results, err := c.Load(t.Context(), chunks); !bytes.Equal(c.window[:32*100], want) || slices.ContainsFunc(results, notLoaded) {
		t.Errorf("the load gave %v, %v", results, err)
	}
}

func notLoaded(result sdk.Result) bool { return result.Outcome != sdk.Loaded }

func TestLoadFromFrozenHoldersNeverWritesLate(t *testing.T) {
	cluster := startCluster(t)
	c := openConnector(t, "", cluster.options())
	chunks := c.fresh(8, 4096)
	must(t, c.roundTrip(chunks))

	thawFirst := testkit.Freeze(t, cluster.holders[0].PID())
	thawSecond := testkit.Freeze(t, cluster.holders[1].PID())
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := c.Load(ctx, chunks); err == nil {
		t.Fatal("a load from frozen holders succeeded")
	}
	reused := c.window[4096:][:7*4096] // The round trips below use only the first slot.
	clear(reused)
	thawFirst()
	thawSecond()
	c.awaitRoundTrip()
	if !bytes.Equal(reused, make([]byte, len(reused))) {
		t.Error("the cancelled load wrote to its slots after it had ended")
	}
}

//go:build mooncake

package clustertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kvhost/kvhost/internal/testkit"
	"github.com/kvhost/kvhost/sdk"
)

// sidecars returns the ids of the connector's own processes.
func (c *connector) sidecars() (pids []int) {
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), fmt.Sprintf("\nPPid:\t%d\n", c.PID())) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// problem returns what `kvhost check` would fail with, if anything.
func (c *connector) problem() (problem string) {
	c.t.Helper()
	eventually(c.t, "a connection", func() bool {
		_, err := c.Stats(c.t.Context())
		must(c.t, err)
		problem = ""
		if health := c.Health()[0]; health.Down {
			problem = health.LastError.Error()
		}
		return problem != "still connecting"
	})
	return problem
}

func (c *connector) expectProblem(want string) {
	c.t.Helper()
	if got := c.problem(); !strings.Contains(got, want) || want == "" && got != "" {
		c.t.Errorf("the problem is %q, want %q", got, want)
	}
}

func TestNeitherADeadlineNorASignalCostsTheSegment(t *testing.T) {
	cluster := plannedCluster(t)
	cluster.startMaster("--client_ttl=600")
	options := cluster.options()
	options["global_segment_size"] = "64MiB"
	c := openConnector(t, "", options)
	c.awaitRoundTrip()
	kept := c.fresh(32, 100)
	must(t, c.roundTrip(kept))

	cluster.startHolder()
	cluster.awaitSegments(2)
	spread := c.fresh(32, 100)
	must(t, c.roundTrip(spread))
	thaw := testkit.Freeze(t, cluster.holders[0].PID())
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := c.Load(ctx, spread); err == nil {
		t.Fatal("a load from a frozen holder succeeded")
	}
	thaw()
	c.awaitRoundTrip()
	loadsKept := func(after string) {
		if results, err := c.Load(t.Context(), kept); err != nil || slices.ContainsFunc(results, notLoaded) {
			t.Fatalf("after %s the load gave %v, %v", after, results, err)
		}
	}
	loadsKept("the deadline")

	before := c.sidecars()
	for _, pid := range before {
		testkit.Signal(t, pid, syscall.SIGTERM)
	}
	must(t, c.roundTrip(c.fresh(8, 100)))
	loadsKept("SIGTERM")
	if after := c.sidecars(); !slices.Equal(after, before) {
		t.Errorf("the sidecars were %v, and after SIGTERM are %v", before, after)
	}
}

func TestOpeningNamesWhatDoesNotWork(t *testing.T) {
	cluster := plannedCluster(t)
	quotas := filepath.Join(t.TempDir(), "quotas.yaml")
	must(t, os.WriteFile(quotas, []byte("version: 1\ntenants:\n  - {name: small, quota: 1MB}\n  - {name: large, quota: 400MB}\n"), 0o600))
	cluster.startMaster("--enable_multi_tenants=true", "--tenant_quota_connector_uri="+quotas, "--memory_allocator=cachelib")
	cluster.startHolder()
	cluster.awaitSegments(1)

	for _, c := range []struct {
		tenant               string
		replicas, valueBytes int
		problem              string
		class                error
	}{
		{"large", 1, 2 << 20, "", nil},
		{"large", 3, 2 << 20, "replicas is 3, but a test value got only 1", nil},
		{"large", 1, 32 << 20, "cannot store a test value of 32MiB: the length was refused", sdk.ErrTooLarge},
		{"small", 1, 2 << 20, "cannot store a test value of 2MiB: the tenant's quota", sdk.ErrFull},
		{"stranger", 1, 2 << 20, "cannot store a test value of 4KiB: the master does not know this tenant_id", sdk.ErrDenied},
	} {
		options := cluster.options()
		options["tenant_id"], options["replicas"] = c.tenant, c.replicas
		opened := openForValues(t, "", options, c.valueBytes)
		opened.expectProblem(c.problem)
		if _, err := opened.Store(t.Context(), opened.fresh(1, c.valueBytes)); !errors.Is(err, c.class) {
			t.Errorf("%+v: the store gave %v", c, err)
		}
	}
}

func TestAResetTakesWhatAnotherHostWasWriting(t *testing.T) {
	cluster := plannedCluster(t)
	cluster.startMaster("--client_ttl=600")
	cluster.startHolder()
	cluster.awaitSegments(1)
	writer, purger := openConnector(t, "", cluster.options()), openConnector(t, "", cluster.options())
	writer.awaitRoundTrip()
	purger.awaitRoundTrip()

	const puts, removals = "master_batch_put_start_requests_total", "master_remove_by_regex_requests_total"
	thaw := testkit.Freeze(t, cluster.holders[0].PID())
	chunks, putsBefore := writer.fresh(4, 100), cluster.metric(puts)
	stored, reset := make(chan error, 1), make(chan error, 1)
	go func() {
		_, err := writer.Store(t.Context(), chunks)
		stored <- err
	}()
	eventually(t, "the write to begin", func() bool { return cluster.metric(puts) != putsBefore })
	began := time.Now()
	go func() { reset <- purger.Reset(t.Context()) }()
	eventually(t, "the reset to begin", func() bool { return cluster.metric(removals) != "0" })
	thaw()
	must(t, <-stored)
	took := time.Since(began)
	must(t, <-reset)
	if took > time.Second {
		t.Skipf("the machine is so busy that the write took %v, which is longer than a reset allows for", took)
	}
	purger.expect(sdk.Miss, chunks)
}

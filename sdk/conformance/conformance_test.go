package conformance_test

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/conformance"
)

func TestMain(m *testing.M) {
	if bug, ok := os.LookupEnv(bugVariable); ok {
		serveReference(bug)
		return
	}
	if bug, ok := os.LookupEnv(remoteVariable); ok {
		sdk.Serve(remotePlugin(bug))
		return
	}
	conformance.Main(m, sdk.NewPlugin("minimal", "keeps chunks in a map", minimalOptions{}, openMinimal))
}

// overCapacity makes the reference connector evict.
const overCapacity = referenceCapacity + 2<<20

func run(t *testing.T, config conformance.Config) conformance.Report {
	t.Helper()
	report, err := conformance.Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func named(report conformance.Report, status conformance.Status) (names []string) {
	for _, result := range report.Results {
		if result.Status == status {
			names = append(names, result.Name)
		}
	}
	return names
}

func expectSkipped(t *testing.T, report conformance.Report, want ...string) {
	t.Helper()
	for _, result := range report.Results {
		if result.Status == conformance.Failed {
			t.Errorf("%s failed with seed %d:\n%v", result.Name, report.Seed, result.Failure)
		}
	}
	if got := named(report, conformance.Skipped); !slices.Equal(got, want) {
		t.Errorf("skipped %v, want %v", got, want)
	}
}

func TestMinimalConnectorPasses(t *testing.T) {
	t.Parallel()
	conformance.Test(t, conformance.Config{Pressure: 2 << 20})
}

func TestFullConnectorPassesEveryCase(t *testing.T) {
	t.Parallel()
	report := run(t, conformance.Config{Spec: referenceSpec("", t.TempDir()), Pressure: overCapacity})
	expectSkipped(t, report, "shared/live")

	rules := map[string]bool{}
	for _, result := range report.Results {
		rules[result.Rule] = true
		if strings.HasPrefix(result.Name, "pressure/") && result.Note != "" {
			t.Errorf("%s saw no eviction: %s", result.Name, result.Note)
		}
	}
	contract, err := os.ReadFile("../../docs/contract.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`(?m)^\*\*(C\d+)\. `).FindAllSubmatch(contract, -1) {
		rule := string(match[1])
		if !rules[rule] {
			t.Errorf("no case is about rule %s", rule)
		}
		if !slices.ContainsFunc(bugs, func(b bug) bool { return b.rule == rule }) &&
			!slices.ContainsFunc(remoteBugs, func(b remoteBug) bool { return b.rule == rule }) {
			t.Errorf("no bug breaks rule %s", rule)
		}
		delete(rules, rule)
	}
	if len(rules) > 0 {
		t.Errorf("cases cite rules that the contract lacks: %v", rules)
	}
}

func TestDecliningConnectorPassesWithoutExtraSkips(t *testing.T) {
	t.Parallel()
	report := run(t, conformance.Config{Spec: sdk.Spec{Options: map[string]any{"threshold": 2}}, Pressure: 2 << 20})
	expectSkipped(t, report, "reset/empties", "reset/many", "flush/waits", "stats/figures", "lookup/sources", "peers/named",
		"tenants/drop", "tenants/many", "tenants/figures",
		"notices/changes", "notices/reset", "notices/evictions", "failures/health",
		"reset/scope", "shared/live", "persistence/sigkill", "persistence/stop", "tenants/restart", "tenants/scope",
		"options/secret", "options/log")
}

func TestConnectorThatKeepsNothingIsNotCalledRight(t *testing.T) {
	report := run(t, conformance.Config{Spec: sdk.Spec{Options: map[string]any{"threshold": 100}}, Filter: "^roundtrip/groups"})
	expectSkipped(t, report, "roundtrip/groups")
}

func TestSharedStoreIsSparedUnlessDestructive(t *testing.T) {
	config := conformance.Config{Spec: referenceSpec("", ""), Filter: "^(pressure|reset)/", Pressure: 2 << 20}
	expectSkipped(t, run(t, config), "reset/empties", "reset/many", "pressure/plain", "pressure/hinted", "reset/scope")
	config.Destructive = true
	expectSkipped(t, run(t, config))
}

func TestAttachedConnector(t *testing.T) {
	dir, err := os.MkdirTemp("", "attach") // Short enough for a socket's address.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	plugin := exec.Command(os.Args[0])
	plugin.Env = append(os.Environ(), "KVHOST_PLUGIN=connector", "KVHOST_PLUGIN_LISTEN="+socket)
	log, err := plugin.StderrPipe()
	if err = errors.Join(err, plugin.Start()); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = plugin.Process.Kill(), plugin.Wait() }()
	if _, err := bufio.NewReader(log).ReadString('\n'); err != nil {
		t.Fatalf("waiting for it to listen: %v", err)
	}
	report := run(t, conformance.Config{Spec: sdk.Spec{Attach: sdk.Path(socket)}, Filter: "^(start|stop|load)/"})
	expectSkipped(t, report, "start/versions")
}

func TestEachBugFailsItsCase(t *testing.T) {
	t.Parallel()
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			config := conformance.Config{Spec: referenceSpec(b.name, t.TempDir()), Filter: "^" + b.testCase + "$", Pressure: overCapacity}
			if b.stalls() {
				config.Timeout = time.Second
			}
			report := run(t, config)
			failure := report.Results[0].Failure
			if report.OK() {
				t.Fatalf("%s did not fail: %+v", b.testCase, report.Results)
			}
			// On a stalled machine an earlier call may be the one that runs out of time.
			stalled := config.Timeout != 0 && failure.Rule == "C6"
			if failure.Rule != b.rule && !stalled || failure.Sent == "" || failure.Expected == "" || failure.Got == "" || failure.Fix == "" {
				t.Errorf("want a full account that blames %s", b.rule)
			}
			t.Logf("seed %d\n%v", report.Seed, failure)
		})
	}
}

func TestRunStopsEarly(t *testing.T) {
	for bug, want := range map[string]string{noisyBug: "does not open", frozenBug: "3 cases ran out of time"} {
		report := run(t, conformance.Config{Spec: referenceSpec(bug, ""), Timeout: 50 * time.Millisecond, Filter: "^(roundtrip|lookup|load)/"})
		if !strings.Contains(report.Stopped, want) || len(report.Results) > 3 || report.OK() {
			t.Errorf("a connector that %s gave %+v, want an early stop that says %q", bug, report, want)
		}
	}
}

func TestSeedDecidesMasks(t *testing.T) {
	masked := regexp.MustCompile(`position \d+`)
	position := func(seed uint64) string {
		report := run(t, conformance.Config{Spec: referenceSpec("applies the mask to the keys", ""), Filter: "^masks/", Seed: seed})
		return masked.FindString(report.Results[0].Failure.Sent)
	}
	first := position(1)
	if again := position(1); first == "" || again != first {
		t.Errorf("seed 1 failed at %q, and then at %q", first, again)
	}
	if !slices.ContainsFunc([]uint64{2, 3, 4, 5}, func(seed uint64) bool { return position(seed) != first }) {
		t.Errorf("every seed failed at %q", first)
	}
}

func TestNoVerdict(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, test := range []struct {
		name    string
		ctx     context.Context
		config  conformance.Config
		is      error
		mention string
	}{
		{"bad options", t.Context(), conformance.Config{Spec: sdk.Spec{Options: map[string]any{"treshold": 1}}}, client.ErrRefused, "treshold"},
		{"unknown name", t.Context(), conformance.Config{Spec: sdk.Spec{Name: "no-such-connector"}}, nil, "not found"},
		{"idle filter", t.Context(), conformance.Config{Filter: "nothing"}, conformance.ErrNoCases, `"nothing"`},
		{"bad filter", t.Context(), conformance.Config{Filter: "("}, nil, "regular expression"},
		{"cancelled", cancelled, conformance.Config{}, context.Canceled, ""},
	} {
		_, err := conformance.Run(test.ctx, test.config)
		if err == nil || test.is != nil && !errors.Is(err, test.is) || !strings.Contains(err.Error(), test.mention) {
			t.Errorf("%s: got the error %v, want %v with %q", test.name, err, test.is, test.mention)
		}
	}
}

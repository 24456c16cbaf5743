package conformance_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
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

var (
	search        = flag.Duration("search", time.Millisecond, "how long the sound connectors are searched")
	defaultSearch = flag.Bool("default-search", false, "give each bug only the time that a default run would")
)

// untilCaught keeps the tests from depending on the machine's speed.
const untilCaught = time.Hour

// expectCaught runs one case. A history may meet a bug by another rule than the one that it is listed under.
func expectCaught(t *testing.T, config conformance.Config, testCase, rule string) *conformance.Failure {
	t.Helper()
	config.Filter = "^" + testCase + "$"
	// Each run aims its cancellations afresh, so several short ones find more than a long one.
	runs := 1
	if !*defaultSearch {
		runs = 4
		config.Search = untilCaught / 4
	}
	report := run(t, conformance.WithoutShrinking(config))
	for ; report.OK() && runs > 1; runs-- {
		report = run(t, conformance.WithoutShrinking(config))
	}
	result := report.Results[0]
	if report.OK() {
		t.Fatalf("%s did not fail with seed %d: %+v", testCase, report.Seed, result)
	}
	t.Logf("after %d histories, with seed %d\n%v", result.Histories, report.Seed, result.Failure)
	f := result.Failure
	if result.Rule != f.Rule {
		t.Errorf("the result names %s, and its failure %s", result.Rule, f.Rule)
	}
	if f.Sent == "" || f.Expected == "" || f.Got == "" || f.Rule != rule && f.Seed == 0 && !stalled(config, f) {
		t.Errorf("want a full account that blames %s", rule)
	}
	return f
}

// stalled allows for a busy machine, on which an earlier call may be the one that runs out of a short time.
func stalled(config conformance.Config, f *conformance.Failure) bool {
	return config.Timeout != 0 && f.Rule == "C6"
}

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
	conformance.Test(t, conformance.Config{Pressure: 2 << 20, Search: *search})
}

func TestFullConnectorPassesEveryCase(t *testing.T) {
	t.Parallel()
	report := run(t, conformance.Config{Spec: referenceSpec("", t.TempDir()), Pressure: overCapacity, Search: *search})
	expectSkipped(t, report, "history/shared", "outage/start", "outage/midway", "outage/idle")
}

func TestABugBreaksEachRule(t *testing.T) {
	contract, err := os.ReadFile("../../docs/contract.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile(`(?m)^\*\*(C\d+)\. `).FindAllSubmatch(contract, -1) {
		rule := string(match[1])
		if !slices.ContainsFunc(bugs, func(b bug) bool { return b.rule == rule }) &&
			!slices.ContainsFunc(remoteBugs, func(b remoteBug) bool { return b.rule == rule }) {
			t.Errorf("no bug breaks rule %s", rule)
		}
	}
}

func TestDecliningConnectorPassesWithoutExtraSkips(t *testing.T) {
	t.Parallel()
	report := run(t, conformance.Config{Spec: sdk.Spec{Options: map[string]any{"threshold": 2}}, Pressure: 2 << 20, Search: *search, Filter: "^(roundtrip/[sk]|history|ordered|resources)"})
	for _, result := range report.Results {
		if result.Failure != nil || strings.Contains(result.Note, "declined every") && !strings.HasPrefix(result.Name, "history/") {
			t.Errorf("with seed %d: %+v\n%v", report.Seed, result, result.Failure)
		}
	}
}

func TestConnectorThatKeepsNothingIsNotCalledRight(t *testing.T) {
	report := run(t, conformance.Config{Spec: sdk.Spec{Options: map[string]any{"threshold": 1000}}, Filter: "^(roundtrip/keys|history/simple)", Search: 1})
	expectSkipped(t, report, "roundtrip/keys", "history/simple")
}

func TestSharedStoreIsSparedUnlessDestructive(t *testing.T) {
	config := conformance.Config{Spec: referenceSpec("", ""), Filter: "^(history/pressure|reset/)", Search: 1}
	expectSkipped(t, run(t, config), "history/pressure", "reset/many", "reset/scope")
	config.Destructive, config.Filter = true, "^reset/"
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
	report := run(t, conformance.Config{Spec: sdk.Spec{Attach: sdk.Path(socket)}, Filter: "^(start/|stop/|history/restart)", Search: 1})
	expectSkipped(t, report, "start/versions")
}

func TestEachBugFailsItsCase(t *testing.T) {
	t.Parallel()
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			config := conformance.Config{Spec: referenceSpec(b.name, t.TempDir()), Pressure: overCapacity}
			if b.testCase == "history/pressure" {
				config.Pressure = 0 // The default, since a history's deletes could make up for a small excess.
			}
			if b.stalls() {
				config.Timeout = time.Second
			}
			expectCaught(t, config, b.testCase, b.rule)
		})
	}
}

func TestRunStopsEarly(t *testing.T) {
	for bug, want := range map[string]string{noisyBug: "does not open", frozenBug: "3 cases ran out of time"} {
		report := run(t, conformance.Config{Spec: referenceSpec(bug, ""), Timeout: 50 * time.Millisecond, Filter: "^(roundtrip|calls|window)/"})
		if !strings.Contains(report.Stopped, want) || len(report.Results) > 3 || report.OK() {
			t.Errorf("a connector that %s gave %+v, want an early stop that says %q", bug, report, want)
		}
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

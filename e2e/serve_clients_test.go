//go:build serve

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func tool(t *testing.T, variable string, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), installed(t, variable), args...)
}

func TestOfficialOpenAIClient(t *testing.T) {
	s := startServe(t, "--api-key=sesame")
	if output, err := tool(t, "OPENAI_PYTHON", "testdata/openai/check.py", s.url, "sesame").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestPromtoolFindsOnlyColons(t *testing.T) {
	s := startServe(t, "--connector=multi", "--set=connector.options.connectors=[{name: offloading, options: {disk: {path: "+t.TempDir()+", size: 8MiB}}}]")
	s.storeAndLoad()
	s.expect(http.StatusNotFound, "/nowhere", "")
	s.until("the tiers have reported", func() bool { return s.metric("kvhost_tier_capacity_bytes", `tier="offloading/disk"`) > 0 })

	promtool := tool(t, "PROMTOOL", "check", "metrics")
	promtool.Stdin = bytes.NewReader(s.expect(http.StatusOK, "/metrics", ""))
	output, err := promtool.CombinedOutput()
	if len(output) == 0 {
		t.Fatalf("promtool did not even find the colons: %v", err)
	}
	for line := range strings.Lines(string(output)) {
		if !strings.HasPrefix(line, "vllm:") || !strings.Contains(line, "should not contain ':'") {
			t.Error(line)
		}
	}
}

func TestPromtoolPassesTheAlertsAndTheDashboard(t *testing.T) {
	// promtool parses no bare query, so each becomes a recording rule.
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	dashboard := filepath.Join(t.TempDir(), "dashboard.yaml")
	writeFile(t, dashboard, rules)
	for _, args := range [][]string{
		{"check", "rules", dashboard, packagingDir + "monitoring/alerts.yaml"},
		{"test", "rules", packagingDir + "monitoring/alerts_test.yaml"},
	} {
		if output, err := tool(t, "PROMTOOL", args...).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	}
}

package e2e

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const packagingDir = "../packaging/"

type alertRule struct{ Alert, Expr string }

func alertRules(t *testing.T) (rules []alertRule) {
	var file struct{ Groups []struct{ Rules []alertRule } }
	if err := yaml.Unmarshal([]byte(readFile(t, packagingDir+"monitoring/alerts.yaml")), &file); err != nil {
		t.Fatal(err)
	}
	for _, group := range file.Groups {
		rules = append(rules, group.Rules...)
	}
	if len(rules) == 0 {
		t.Fatal("there are no alerts")
	}
	return rules
}

func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(readFile(t, packagingDir+"monitoring/dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no query")
	}
	return queries
}

var (
	// selector finds a metric, with the labels that it is grouped by and those that it must match.
	selector = regexp.MustCompile(`(?:by \(([^)]*)\) \((?:\w+\()?)?((?:kvhost_|vllm:)\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)(=~|!=|=)"([^"]*)"`)
)

// seriesPatterns returns what one line of a scrape must match to serve a selector.
func seriesPatterns(groupedBy, name, matchers string) []string {
	patterns := []string{`^` + name + `\{`}
	for label := range strings.SplitSeq(groupedBy, ", ") {
		if label != "" && label != "instance" { // Prometheus adds that one.
			patterns = append(patterns, `[{,]`+label+`="`)
		}
	}
	for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
		switch label, operator, value := m[1], m[2], m[3]; {
		case label == "instance":
		case operator == "!=":
			patterns = append(patterns, `[{,]`+label+`="[^"]`)
		default:
			patterns = append(patterns, `[{,]`+label+`="(`+value+`)"`)
		}
	}
	return patterns
}

func TestAlertsAndTheDashboardUseRealSeries(t *testing.T) {
	t.Parallel()
	s := startServe(t)
	s.storeAndLoad()
	s.until("the tiers have reported", func() bool { return s.metric("kvhost_tier_capacity_bytes") > 0 })
	scrape := strings.Split(string(s.expect(http.StatusOK, "/metrics", "")), "\n")

	queries := dashboardQueries(t)
	for _, rule := range alertRules(t) {
		queries = append(queries, rule.Expr)
	}
	for _, query := range queries {
		selectors := selector.FindAllStringSubmatch(query, -1)
		if len(selectors) == 0 && !strings.Contains(query, "up{") {
			t.Errorf("%s: it names none of our metrics", query)
		}
		for _, m := range selectors {
			lines := slices.Clone(scrape)
			for _, pattern := range seriesPatterns(m[1], m[2], m[3]) {
				wanted := regexp.MustCompile(pattern)
				lines = slices.DeleteFunc(lines, func(line string) bool { return !wanted.MatchString(line) })
			}
			if len(lines) == 0 {
				t.Errorf("the scrape has no series for %s", m[0])
			}
		}
	}
}

func TestEveryAlertHasATestAndARemedy(t *testing.T) {
	for _, rule := range alertRules(t) {
		for _, file := range []string{packagingDir + "monitoring/alerts_test.yaml", "../docs/operating.md"} {
			if !strings.Contains(readFile(t, file), rule.Alert) {
				t.Errorf("%s lacks %s", file, rule.Alert)
			}
		}
	}
}

// TestTheKubernetesExampleServes runs the example's arguments and configuration, with its
// volumes in a directory and without its model.
func TestTheKubernetesExampleServes(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	manifests := strings.NewReplacer("/etc/kvhost-keys", root, "/etc/kvhost", root, "/var/cache/kvhost", root).Replace(readFile(t, packagingDir+"kubernetes.yaml"))
	var configMap struct{ Data map[string]string }
	if err := yaml.Unmarshal([]byte(manifests), &configMap); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"kvhost.yaml": configMap.Data["kvhost.yaml"], "api-key": "client", "admin-key": "admin"} {
		writeFile(t, filepath.Join(root, name), text)
	}
	args := strings.Split(regexp.MustCompile(`args: \[serve, (.*)\]`).FindStringSubmatch(manifests)[1], ", ")
	s := startServe(t, append(args, "--set=model.path=")...)
	probes := regexp.MustCompile(`httpGet: \{path: ([^,]+)`).FindAllStringSubmatch(manifests, -1)
	if len(probes) == 0 {
		t.Error("the manifests have no probe")
	}
	for _, probe := range probes {
		s.expect(http.StatusOK, probe[1], "")
	}
	s.expect(http.StatusUnauthorized, "/status", "")
}

// `make llama` leaves the library of kvhost-llama in the user's home.
func TestTheUnitDoesNotHideHomes(t *testing.T) {
	if hiding := regexp.MustCompile(`(?m)^ProtectHome=(yes|true|tmpfs)`).FindString(readFile(t, packagingDir+"kvhost.service")); hiding != "" {
		t.Error(hiding)
	}
}

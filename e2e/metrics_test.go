package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func TestTheReferenceHasEveryMetric(t *testing.T) {
	t.Parallel()
	s := startEventsServer(t)
	s.storeAndLoad()
	s.expect(http.StatusNotFound, "/nowhere", "")
	names := regexp.MustCompile(`(?m)^# TYPE (?:kvhost_|vllm:)(\w+?)(?:_total)? `).FindAllStringSubmatch(string(s.expect(http.StatusOK, "/metrics", "")), -1)
	if len(names) == 0 {
		t.Fatal("the scrape has none of our metrics")
	}
	page := readFile(t, "../docs/reference/metrics.md")
	for _, match := range names {
		// The tables leave out prefixes, and the connector names the figures of its tiers.
		name := strings.TrimPrefix(match[1], "connector_")
		if !strings.HasPrefix(name, "tier_") && !regexp.MustCompile("`(connector_)?"+name+"[`{]").MatchString(page) {
			t.Errorf("the tables lack %s", match[1])
		}
	}
}

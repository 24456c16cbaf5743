package conformance

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// This file has the rules about a reply's form, which hold in every case.

var allowedOutcomes = map[pb.Op][]pb.Outcome{
	opLookup: {hit, miss, pending},
	opLoad:   {loaded, missing, failed},
	opStore:  {stored, declined, failed},
}

func (t *trial) checkForm(c *call) {
	switch {
	case c.reply.Error != nil:
		t.checkError(c)
	case c.op == opStats:
		t.checkFigures(c)
		t.checkHealth(c)
	case allowedOutcomes[c.op] != nil:
		t.checkResults(c)
		t.checkReasons(c)
	}
}

func (t *trial) checkError(c *call) {
	switch e := c.reply.Error; {
	case pb.ErrorClass_name[int32(e.Class)] == "" || strings.TrimSpace(e.Message) == "":
		t.breach("C8", c, "an error to have a known class and a message", describeError(e))
	case e.Class == pb.ErrorClass_ERROR_CLASS_FATAL:
		t.breach("C8", c, "the connector to be able to go on", describeError(e))
	}
}

// longWord matches a word that would flood a report, such as a path with a long namespace in it.
var longWord = regexp.MustCompile(`(\S{80})\S{40,}(\S{40})`)

func describeError(e *pb.Error) string {
	return fmt.Sprintf("the error %v %.500q", e.Class, longWord.ReplaceAllString(e.Message, "$1...$2"))
}

func (t *trial) checkResults(c *call) {
	allowed, outcomes, sources := allowedOutcomes[c.op], c.reply.Outcomes, c.reply.Sources
	if len(outcomes) != len(c.chunks) {
		t.breach("C7", c, fmt.Sprintf("%d outcomes", len(c.chunks)), len(outcomes))
	}
	if len(sources) != 0 && len(sources) != len(c.chunks) {
		t.breach("C7", c, fmt.Sprintf("no sources, or %d", len(c.chunks)), len(sources))
	}
	for i, outcome := range outcomes {
		if !slices.Contains(allowed, outcome) {
			t.breach("C7", c.about(i), fmt.Sprintf("one of %v", allowed), outcome)
		}
		if c.op == opLookup && outcome != hit && len(sources) > 0 && sources[i] != "" {
			t.breach("C27", c.about(i), "a source only for a hit", fmt.Sprintf("%v from %q", outcome, sources[i]))
		}
	}
}

func (t *trial) checkReasons(c *call) {
	reasons, outcomes := c.reply.Reasons, c.reply.Outcomes
	if len(reasons) != 0 && len(reasons) != len(outcomes) {
		t.breach("C34", c, fmt.Sprintf("no reasons, or %d", len(outcomes)), len(reasons))
	}
	for i, reason := range reasons {
		if reason != "" && outcomes[i] != failed {
			t.breach("C34", c.about(i), "a reason only for a chunk that failed", fmt.Sprintf("%v because %q", outcomes[i], reason))
		}
	}
}

var snakeCase = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

func (t *trial) checkFigures(c *call) {
	figures := map[string]int64{}
	tenants := map[string]int{}
	for _, stat := range c.reply.Stats {
		id := fmt.Sprintf("%q of the source %q", stat.Name, stat.Source)
		if len(stat.Tenant) > 0 {
			switch tenants[id]++; {
			case len(stat.Tenant) != len(sdk.Tenant{}):
				t.breach("C31", c, "a tenant's label as the host sent it", fmt.Sprintf("%s for a label of %d bytes", id, len(stat.Tenant)))
			case !stat.Gauge:
				t.breach("C31", c, "a tenant's figure to be a gauge", id+" as a count")
			case tenants[id] > sdk.MostTenantStats:
				t.breach("C31", c, fmt.Sprintf("a figure for at most %d tenants", sdk.MostTenantStats), id+" for more")
			}
			id += fmt.Sprintf(" for the tenant %x", stat.Tenant)
		}
		switch _, twice := figures[id]; {
		case !snakeCase.MatchString(stat.Name):
			t.breach("C23", c, "names in snake_case", id)
		case twice:
			t.breach("C23", c, "each figure once", id+" twice")
		case !stat.Gauge && stat.Value < c.earlierFigures[id]:
			t.breach("C23", c, "a count never to fall; a level is a gauge", fmt.Sprintf("%s at %d, after %d", id, stat.Value, c.earlierFigures[id]))
		}
		figures[id] = stat.Value
	}
	t.current.figures = figures
}

func (t *trial) checkHealth(c *call) {
	seen := map[string]bool{}
	for _, h := range c.reply.Health {
		switch {
		case seen[h.Source]:
			t.breach("C34", c, "the health of each source once", fmt.Sprintf("%q twice", h.Source))
		case h.Down && h.GetLastError().GetMessage() == "":
			t.breach("C34", c, "a last error for a store that is down", fmt.Sprintf("none for the source %q", h.Source))
		}
		seen[h.Source] = true
	}
}

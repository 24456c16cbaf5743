package supervise

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

var errRefused = errors.New("connection refused")

func newTestMonitor() (m *Monitor, log *strings.Builder, now *time.Time) {
	log = &strings.Builder{}
	now = new(time.Unix(1000, 0))
	m = NewMonitor(hclog.New(&hclog.LoggerOptions{Output: log, Level: hclog.Warn}))
	m.now = func() time.Time { return *now }
	return m, log, now
}

func TestMonitorFollowsEachKindOfCall(t *testing.T) {
	m, _, now := newTestMonitor()
	for i, step := range []struct {
		after time.Duration
		kind  string
		err   error
		down  bool
	}{
		{0, "store", sdk.ErrFull, false},
		{0, "store", errRefused, true},
		{0, "lookup", nil, true},
		{0, "store", nil, false},
		{0, "load", errRefused, true},
		{0, "lookup", errRefused, true},
		{0, "lookup", nil, false},
		{0, "load", errRefused, true},
		{2 * time.Minute, "lookup", nil, false},
	} {
		*now = now.Add(step.after)
		m.Record(step.kind, step.err)
		if h := m.Health(); h.Down != step.down || h.LastError == nil {
			t.Errorf("step %d: got %+v", i, h)
		}
	}
}

func TestMonitorLogsEveryOutageButNoFlood(t *testing.T) {
	m, log, now := newTestMonitor()
	outage := func(failures int) {
		for range failures {
			m.Record("load", errRefused)
		}
		m.Record("load", nil)
	}
	for range 100 {
		*now = now.Add(time.Minute)
		outage(1000)
	}
	if began, ended := strings.Count(log.String(), "refused"), strings.Count(log.String(), "failures=1000"); began != 100 || ended != 100 {
		t.Errorf("%d starts and %d ends were logged", began, ended)
	}
	log.Reset()
	for range 1000 {
		outage(1)
	}
	*now = now.Add(time.Minute)
	m.Record("lookup", nil)
	if lines := strings.Split(strings.TrimSpace(log.String()), "\n"); len(lines) > logBurst+2 || !strings.Contains(lines[len(lines)-1], "work again") {
		t.Errorf("flapping logged:\n%s", log)
	}
}

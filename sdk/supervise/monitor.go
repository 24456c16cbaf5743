package supervise

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

const (
	// A store that fails every other call would fill the log with changes. So there is
	// a burst of lines, and then one in each interval.
	logBurst    = 10
	logInterval = 10 * time.Second
	// failureLifetime ends an outage whose kind of call is no longer made.
	failureLifetime = time.Minute
)

// Monitor follows the health of a store from how its calls end, and logs the start and
// the end of each outage. It is safe for concurrent use.
//
// An outage starts with a failed call. It ends when a kind of call that was failing
// succeeds, so lookups that work do not hide stores that do not.
type Monitor struct {
	logger hclog.Logger
	now    func() time.Time

	mu     sync.Mutex
	health sdk.Health
	// failing has the time of each failing kind's latest failure.
	failing map[string]time.Time
	// What the log last said: down or not, since when, and the failures since then.
	loggedDown bool
	loggedAt   time.Time
	failures   int
	// logDebt is when the lines that were logged will have been paid for.
	logDebt time.Time
}

// NewMonitor returns the monitor of a healthy store.
func NewMonitor(logger hclog.Logger) *Monitor {
	return &Monitor{logger: logger, now: time.Now, failing: map[string]time.Time{}}
}

// Record notes how a call of some kind, such as "load", ended. A store that is full or
// refuses a size is working as it should, so that error is only remembered.
func (m *Monitor) Record(kind string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && !m.health.Down && !m.loggedDown {
		return
	}
	now := m.now()
	if err != nil {
		m.health.LastError = err
		m.health.LastErrorAt = now
	}
	_, wasFailing := m.failing[kind]
	switch {
	case err != nil && !sdk.IsRefusal(err):
		m.failing[kind] = now
		m.failures++
	case wasFailing:
		clear(m.failing)
	default:
		maps.DeleteFunc(m.failing, func(_ string, failed time.Time) bool { return now.Sub(failed) > failureLifetime })
	}
	m.health.Down = len(m.failing) > 0
	if m.health.Down != m.loggedDown && m.logDebt.Sub(now) < logBurst*logInterval {
		m.logChange(now)
	}
}

func (m *Monitor) logChange(now time.Time) {
	if m.health.Down {
		m.logger.Warn("calls are failing", "call", strings.Join(slices.Sorted(maps.Keys(m.failing)), ","), "error", m.health.LastError)
	} else {
		m.logger.Warn("calls work again", "after", now.Sub(m.loggedAt).Round(time.Millisecond).String(), "failures", m.failures)
		m.failures = 0
	}
	m.loggedDown = m.health.Down
	m.loggedAt = now
	if m.logDebt.Before(now) {
		m.logDebt = now
	}
	m.logDebt = m.logDebt.Add(logInterval)
}

// Health returns the store's state, without a Source.
func (m *Monitor) Health() sdk.Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health
}

// MergeHealth joins what was seen of a connector from outside with what it says itself.
// The first entry is about the connector as a whole, and no source comes twice.
func MergeHealth(seen sdk.Health, reported []sdk.Health) []sdk.Health {
	all := []sdk.Health{seen}
	for _, h := range reported {
		i := slices.IndexFunc(all, func(other sdk.Health) bool { return other.Source == h.Source })
		switch {
		case i < 0:
			all = append(all, h)
		case h.Down != all[i].Down:
			if h.Down {
				all[i] = h
			}
		case h.LastErrorAt.After(all[i].LastErrorAt):
			all[i] = h
		}
	}
	return all
}

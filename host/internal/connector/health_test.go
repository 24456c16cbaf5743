package connector_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// Such a store neither gives hits nor gets stores, although it answers every probe in the end.
func TestAStoreWhoseLookupsAreAllLateIsUnhealthyAndTheErrorHasTheFix(t *testing.T) {
	var c config.Config
	c.Connector.LookupTimeout = 10 * time.Millisecond
	session, tracker := startLogged(t, c, 100, map[string]any{"lookup_delay": "50ms"}, nil)
	session.PumpUntil(t.Context(), func() bool { return session.Link() != nil })
	tracker.StartLookup([]sdk.Chunk{{Key: sdk.Key{1}}}, 0)
	session.Send()
	tracker.Tick(tracker.NextDeadline())
	session.Send()

	health := session.Snapshot(time.Minute).Health[0]
	if !health.Down || !errors.Is(health.LastError, connector.ErrTimedOut) {
		t.Fatalf("after a probe, its health is %+v", health)
	}
	for _, want := range []string{"10ms", "connector.lookup_timeout", "producer"} {
		if !strings.Contains(health.LastError.Error(), want) {
			t.Errorf("%q lacks %q", health.LastError, want)
		}
	}
}

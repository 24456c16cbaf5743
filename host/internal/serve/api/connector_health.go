package api

import (
	"errors"
	"slices"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
)

// healthStatus is the state of a connector, or of a store behind it, in /status.
type healthStatus struct {
	Source      string    `json:"source,omitempty"`
	Healthy     bool      `json:"healthy"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

// summarizeHealth returns the state of the whole, which is healthy only if all of its
// stores are, and that of each store that it names.
func summarizeHealth(all []sdk.Health) (whole healthStatus, stores []healthStatus) {
	stores = []healthStatus{}
	if len(all) == 0 {
		return whole, stores
	}
	for _, h := range all[1:] {
		stores = append(stores, statusOf(h))
	}
	whole = statusOf(worst(all))
	whole.Source = ""
	return whole, stores
}

// worst returns the entry with the latest error, among those that are down if any is.
func worst(all []sdk.Health) sdk.Health {
	return slices.MaxFunc(all, func(a, b sdk.Health) int {
		if a.Down != b.Down {
			return int(oneIf(a.Down) - oneIf(b.Down))
		}
		return a.LastErrorAt.Compare(b.LastErrorAt)
	})
}

func statusOf(h sdk.Health) healthStatus {
	status := healthStatus{Source: h.Source, Healthy: !h.Down, LastErrorAt: h.LastErrorAt.UTC()}
	if h.LastError != nil {
		status.LastError = h.LastError.Error()
	}
	return status
}

// collectHealth gives an error's class and not its text, since /metrics needs no key.
func collectHealth(out samples, all []sdk.Health) {
	for i, h := range all {
		tier := h.Source
		if i == 0 {
			h = worst(all)
		}
		out.gauge("kvhost_connector_healthy", "Whether the tier works; without a tier, whether all of the connector does.", oneIf(!h.Down), "tier", tier)
		if !h.LastErrorAt.IsZero() {
			out.gauge("kvhost_connector_last_error_timestamp_seconds", "When the tier last failed, and how.",
				float64(h.LastErrorAt.UnixMilli())/1000, "tier", tier, "class", classOf(h.LastError))
		}
	}
}

func classOf(err error) string {
	switch {
	case errors.Is(err, sdk.ErrDenied):
		return "denied"
	case errors.Is(err, sdk.ErrFull):
		return "full"
	case errors.Is(err, sdk.ErrTooLarge):
		return "too_large"
	case errors.Is(err, connector.ErrTimedOut):
		return "timeout"
	case errors.Is(err, connector.ErrDamaged):
		return "damaged"
	}
	return "unavailable"
}

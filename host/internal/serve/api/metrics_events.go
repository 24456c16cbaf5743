package api

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/kvhost/kvhost/host/internal/enginecore"
)

func (m *metrics) watchEvents(events *enginecore.Events) {
	factory := promauto.With(m.model)
	factory.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "kvhost_kv_events_subscribers", Help: "Peers that have subscribed to the KV events."},
		func() float64 { return float64(events.Counts().Subscribers) })
	factory.NewCounterFunc(
		prometheus.CounterOpts{Name: "kvhost_kv_events_batches_total", Help: "Batches of KV events published: the next sequence number."},
		func() float64 { return float64(events.Counts().Batches) })
	factory.NewCounterFunc(
		prometheus.CounterOpts{Name: "kvhost_kv_events_skipped_batches_total", Help: "Batches that a subscriber missed by falling behind."},
		func() float64 { return float64(events.Counts().Skipped) })
}

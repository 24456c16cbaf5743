package tier

import "context"

func (b *Bridge) status() *status {
	c := b.ledger.Counts
	return &status{Up: b.link.Plugin() != nil, Stats: b.stats, Counts: map[string]int64{
		"stored_bytes": c.StoredBytes[0], "loaded_bytes": c.LoadedBytes[0],
		"rejected_chunks": c.Rejected, "evicted_chunks": c.Evicted, "declined_chunks": c.Declined, "dropped_chunks": c.Dropped,
		"lookup_failures": c.LookupFailures, "load_failures": c.LoadFailures, "store_failures": c.StoreFailures,
		"timeouts": c.Timeouts, "connector_rests": c.Rests,
		"plugin_restarts": int64(b.link.Restarts()), "contract_violations": b.link.Violations(),
	}}
}

// gatherStats asks the connector in the background, so that its silence is never ours.
func (b *Bridge) gatherStats(ctx context.Context) {
	plugin := b.link.Plugin()
	if plugin == nil || b.gathering {
		return
	}
	b.gathering = true
	go func() {
		ctx, cancel := context.WithTimeout(ctx, b.spec.JobTimeout)
		defer cancel()
		stats, _ := plugin.Stats(ctx) // Its failures show in the counts of the calls that matter.
		b.link.Do(func() { b.stats, b.gathering = stats, false })
	}()
}

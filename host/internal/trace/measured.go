package trace

// Measured is what `kvhost record` found out about the engine and its link to the cache.
// What it did not measure is 0.
type Measured struct {
	PrefillTokensPerSecond, StepSeconds    float64
	LinkBytesPerSecond, LinkLatencySeconds float64
	KVBytesPerToken, ChunkTokens           int
	// LocalTokens is the size of the engine's own pool.
	LocalTokens int
}

func (r *reader) readMeasured(o object) {
	if r.options.Measured == nil || !o.has("measured") {
		return
	}
	m := o.object("measured")
	*r.options.Measured = Measured{
		PrefillTokensPerSecond: m.number("prefill_tokens_per_second", 1e12),
		StepSeconds:            m.number("step_seconds", 3600),
		LinkBytesPerSecond:     m.number("link_bytes_per_second", 1e15),
		LinkLatencySeconds:     m.number("link_latency_seconds", 3600),
		KVBytesPerToken:        int(m.number("kv_bytes_per_token", 1<<30)),
		ChunkTokens:            m.length("chunk_tokens", 0),
		LocalTokens:            int(m.number("local_tokens", 1<<36)),
	}
}

package trace

// Measured is what `kvhost record` found out about the engine and its link to the cache.
// What it did not measure is 0.
type Measured struct {
	Engine                 string  `json:"engine,omitempty"`
	Model                  string  `json:"model,omitempty"`
	PrefillTokensPerSecond float64 `json:"prefill_tokens_per_second,omitempty"`
	StepSeconds            float64 `json:"step_seconds,omitempty"`
	LinkBytesPerSecond     int64   `json:"link_bytes_per_second,omitempty"`
	LinkLatencySeconds     float64 `json:"link_latency_seconds,omitempty"`
	KVBytesPerToken        int     `json:"kv_bytes_per_token,omitempty"`
	ChunkTokens            int     `json:"chunk_tokens,omitempty"`
	// LocalTokens is the size of the engine's own pool.
	LocalTokens int `json:"local_tokens,omitempty"`
}

func (r *reader) readMeasured(o object) {
	if r.options.Measured == nil || !o.has("measured") {
		return
	}
	m := o.object("measured")
	*r.options.Measured = Measured{
		PrefillTokensPerSecond: m.number("prefill_tokens_per_second", 1e12),
		StepSeconds:            m.number("step_seconds", 3600),
		LinkBytesPerSecond:     int64(m.number("link_bytes_per_second", 1e15)),
		LinkLatencySeconds:     m.number("link_latency_seconds", 3600),
		KVBytesPerToken:        int(m.number("kv_bytes_per_token", 1<<30)),
		ChunkTokens:            m.length("chunk_tokens", 0),
		LocalTokens:            int(m.number("local_tokens", 1<<36)),
	}
}

package conformance

// WithoutShrinking spares a test of many bugs the time that shrinking each would take.
func WithoutShrinking(config Config) Config {
	config.noShrinking = true
	return config
}

package connector

// WithHugePages is an [Options.Wrap] for a host beside which a whole window's memory is small.
func WithHugePages(p *Plugin) Link {
	p.window.UseHugePages()
	return p
}

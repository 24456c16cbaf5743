package connector

import "slices"

// keepApart are the built-in connectors in which one namespace never evicts another's
// chunks. multi and faulty store nothing themselves.
var keepApart = []string{"offloading", "s3", "multi", "faulty"}

// MayEvictOthers reports whether a store to this connector can cost other hosts their
// chunks, whatever its namespace. A shared store that we do not know is taken to.
func (p *Plugin) MayEvictOthers() bool {
	traits := p.Traits()
	// A child that is down has not said what it is.
	children, _ := p.Spec().Options["connectors"].([]any)
	unknown := len(traits.Children) < len(children)
	eachConnector(p.Settings(), func(settings map[string]any) {
		name, _ := settings["name"].(string)
		unknown = unknown || settings["path"] != nil || !slices.Contains(keepApart, name)
	})
	return traits.Shared && unknown
}

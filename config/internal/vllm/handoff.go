package vllm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// vLLM hands a prompt from a prefiller to a decoder through a connector that does nothing
// else. kvhost does it through any connector that both share. So such a connector is left
// out of the translation, and what remains must be shared.

func isDirectTransfer(connector string) bool {
	return slices.Contains([]string{"nixlconnector", "mooncakeconnector", "p2pncclconnector", "moriioconnector"}, connector)
}

// Check looks at the connector once every source has had its say, since a flag
// may supply what the pasted configuration lacks.
func (t Translation) Check(c sdk.Spec, report Reporter) {
	disk, _ := c.Options["disk"].(map[string]any)
	if t.unboundedAt != "" && disk["size"] == nil {
		report.Warn(t.unboundedAt + ": vLLM puts no bound on this directory, and kvhost evicts from it beyond " +
			"the offloading connector's disk.size, 10GiB by default")
	}
	for _, at := range t.directTransfers {
		if isShared(c.Name, c.Options) {
			report.Warn(fmt.Sprintf("%s is left out: prompts are handed off through the connector %s", at, c.Name))
			continue
		}
		setting := "--set connector.options.disk.path=DIRECTORY, with a directory that all of them reach"
		if c.Name != "offloading" {
			setting = "an fs tier or MooncakeStoreConnector"
		}
		report.Fail(fmt.Errorf("%s: kvhost hands prompts off through a connector that the instances share, and this has none; "+
			"add %s, or use the connector nixl", at, setting))
	}
}

// isShared reports whether another host could load what a connector stores.
func isShared(name string, options map[string]any) bool {
	switch strings.ToLower(name) {
	case "", "none":
		return false
	case "offloading":
		disk, _ := options["disk"].(map[string]any)
		return disk["path"] != nil
	case "multi":
		children, _ := options["connectors"].([]any)
		return slices.ContainsFunc(children, func(child any) bool {
			spec, _ := child.(map[string]any)
			name, _ := spec["name"].(string)
			options, _ := spec["options"].(map[string]any)
			return isShared(name, options)
		})
	}
	return true
}

package connector

import (
	"os"
	"strings"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// programs holds, by path, the files that a connector and its children were started from.
// Built-in connectors have none: they change only with the host.
type programs map[string]os.FileInfo

// add takes the programs that [client.Process.Settings] names.
func (p programs) add(settings any, discovery sdk.Discovery) {
	eachConnector(settings, func(connector map[string]any) {
		path := programOf(connector, discovery)
		if info, err := os.Stat(path); err == nil {
			p[path] = info
		}
	})
}

// eachConnector visits a connector's settings and its children's, at any depth.
func eachConnector(settings any, visit func(map[string]any)) {
	switch settings := settings.(type) {
	case []any:
		for _, item := range settings {
			eachConnector(item, visit)
		}
	case []map[string]any:
		for _, item := range settings {
			eachConnector(item, visit)
		}
	case map[string]any:
		// Options have names and paths too, but only a connector has both of these.
		if settings["start_timeout"] != nil && settings["options"] != nil {
			visit(settings)
		}
		for _, value := range settings {
			eachConnector(value, visit)
		}
	}
}

func programOf(settings map[string]any, discovery sdk.Discovery) string {
	path, _ := settings["path"].(string)
	name, _ := settings["name"].(string)
	if path != "" || settings["attach"] != nil || discovery.Builtin[strings.ToLower(name)] != nil {
		return path
	}
	installed := client.Installed(discovery)
	for _, spelling := range []string{name, strings.ToLower(name)} {
		if command := installed[spelling]; command != nil {
			return command[0]
		}
	}
	return ""
}

func (p programs) changed() bool {
	for path, before := range p {
		now, err := os.Stat(path)
		if err != nil || !os.SameFile(before, now) || !now.ModTime().Equal(before.ModTime()) || now.Size() != before.Size() {
			return true
		}
	}
	return false
}

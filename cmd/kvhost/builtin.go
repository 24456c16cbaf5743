package main

import (
	"fmt"
	"os"

	"github.com/kvhost/kvhost/plugins/faulty"
	"github.com/kvhost/kvhost/plugins/mooncake"
	"github.com/kvhost/kvhost/plugins/multi"
	"github.com/kvhost/kvhost/plugins/offloading"
	"github.com/kvhost/kvhost/plugins/s3"
	"github.com/kvhost/kvhost/plugins/valkey"
	"github.com/kvhost/kvhost/sdk"
)

// builtins are the connectors inside this binary. Each runs in a process of its
// own, as `kvhost plugin NAME`.
var builtins = []sdk.Plugin{
	offloading.Plugin(),
	mooncake.Plugin(),
	s3.Plugin(),
	valkey.Plugin(),
	multi.Plugin(),
	faulty.Plugin(),
}

const pluginCommand = "plugin"

// serveBuiltin serves a built-in connector if args ask for one.
func serveBuiltin(args []string) bool {
	for _, plugin := range builtins {
		if len(args) >= 2 && args[0] == pluginCommand && args[1] == plugin.Name() {
			sdk.Serve(plugin)
			return true
		}
	}
	return false
}

// discovery says how to find connectors by name.
func discovery(pluginDirs []string) (sdk.Discovery, error) {
	self, err := os.Executable()
	if err != nil {
		return sdk.Discovery{}, fmt.Errorf("finding this program, to start its built-in connectors: %w", err)
	}
	found := sdk.Discovery{Builtin: map[string][]string{}, Dirs: pluginDirs}
	for _, plugin := range builtins {
		found.Builtin[plugin.Name()] = []string{self, pluginCommand, plugin.Name()}
	}
	return found, nil
}

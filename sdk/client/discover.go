package client

import (
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
)

// Installed returns the command line of every connector that can be selected by
// name. Built-in ones win, then the plugin directories in order, then PATH.
func Installed(discovery sdk.Discovery) map[string][]string { return launch.Installed(discovery) }

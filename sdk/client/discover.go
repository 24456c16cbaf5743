package client

import (
	"errors"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
)

// Installed returns the command line of every connector that can be selected by
// name. Built-in ones win, then the plugin directories in order, then PATH.
func Installed(discovery sdk.Discovery) map[string][]string { return launch.Installed(discovery) }

// Digest returns the SHA-256 of the program that spec selects, as [sdk.Spec.SHA256] would pin it.
func Digest(spec sdk.Spec, discovery sdk.Discovery) (string, error) {
	if spec.Attach != "" {
		return "", errors.New("the program of an attached connector is not known")
	}
	config, err := launch.Resolve(spec, discovery, nil)
	if err != nil {
		return "", err
	}
	return launch.Digest(config.File)
}

package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
)

// AsTier returns the connector as it runs behind the memory tier of another engine,
// such as vLLM. There, offloading keeps chunks on disk unless it is given memory.
func (c Connector) AsTier() (Connector, error) {
	if !c.Enabled() {
		return c, errors.New("connector.name: is none, so the tier could keep nothing; name a connector")
	}
	var err error
	if c.Name == "offloading" && c.Path == "" && c.Attach == "" {
		c.Options, err = onDiskByDefault(c.Options)
	}
	return c, err
}

// onDiskByDefault changes offloading's defaults, since the engine has a memory tier.
func onDiskByDefault(given map[string]any) (map[string]any, error) {
	if given["memory"] != nil || given["memory_chunks"] != nil {
		return given, nil
	}
	givenDisk, isMap := given["disk"].(map[string]any)
	if !isMap && given["disk"] != nil {
		return given, nil // The connector says what is wrong with it.
	}
	// The page cache would only hold again what the engine's tier does.
	options := map[string]any{}
	disk := map[string]any{"direct": true}
	maps.Copy(options, given)
	maps.Copy(disk, givenDisk)
	options["memory"] = 0
	options["disk"] = disk
	if disk["path"] != nil {
		return options, nil
	}
	cache, err := os.UserCacheDir()
	path := filepath.Join(cache, "kvhost", "kv")
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("connector.options.disk.path: has no default here (%w); name a directory", err)
	}
	disk["path"] = path
	return options, nil
}

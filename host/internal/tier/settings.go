package tier

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// Configure fits a configuration to the engine: one group whose block and chunk
// are a row, under keys that cover the engine's identity.
func (h Hello) Configure(c config.Config) (config.Config, error) {
	if !c.Connector.Enabled() {
		return c, errors.New("connector.name: is none, so the tier could keep nothing; name a connector")
	}
	if h.Revision == "" && c.Model.Revision == "" {
		return c, errors.New("model.revision: is required, because the model does not come from a commit on the Hub; " +
			"set it to any text, and change that whenever the weights change")
	}
	c.Model.Name = fmt.Sprintf("%q %q %q", c.Model.Name, h.Identity, h.Revision)
	c.Model.Groups = []config.Group{{Kind: sdk.Full, BlockTokens: 1, BytesPerToken: h.RowBytes}}
	c.Cache.BlockTokens, c.Cache.ChunkTokens, c.Cache.Blocks = 1, 1, 0
	for _, segment := range h.Segments {
		c.Cache.Blocks += sdk.Blocks(segment.Bytes)
	}
	c.Cache.Blocks /= sdk.Blocks(max(h.RowBytes, 1))

	var err error
	if spec := &c.Connector.Spec; spec.Name == "offloading" && spec.Path == "" && spec.Attach == "" {
		spec.Options, err = onDiskByDefault(spec.Options)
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
	options, disk := map[string]any{}, map[string]any{"direct": true}
	maps.Copy(options, given)
	maps.Copy(disk, givenDisk)
	options["memory"], options["disk"] = 0, disk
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

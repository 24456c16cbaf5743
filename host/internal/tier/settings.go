package tier

import (
	"errors"
	"fmt"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// Configure fits a configuration to the engine: one group whose block and chunk
// are a row, under keys that cover the engine's identity.
func (h Hello) Configure(c config.Config) (config.Config, error) {
	identity, revision := h.identify(c.Model)
	if revision == "" && c.Model.Revision == "" {
		return c, errors.New("model.revision: is required, because the model does not come from a commit on the Hub; " +
			"set it to any text, and change that whenever the weights change")
	}
	c.Model.Name = fmt.Sprintf("%q %q %q", c.Model.Name, identity, revision)
	c.Model.Groups = []config.Group{{Kind: sdk.Full, BlockTokens: 1, BytesPerToken: h.RowBytes}}
	c.Cache.BlockTokens, c.Cache.ChunkTokens, c.Cache.Blocks = 1, 1, 0
	for _, segment := range h.Segments {
		c.Cache.Blocks += sdk.Blocks(segment.Bytes)
	}
	c.Cache.Blocks /= sdk.Blocks(max(h.RowBytes, 1))

	var err error
	c.Connector, err = c.Connector.AsTier()
	return c, err
}

// identify chooses among the engine's accounts of itself by what the user has said of the model.
func (h Hello) identify(model config.Model) (identity, revision string) {
	source := Source{Identity: h.Identity, Unlocated: h.Unlocated, Revision: h.Revision}
	if model.Revision == "" && h.OnHub != nil {
		source = *h.OnHub
	}
	if model.Name != config.Default().Model.Name && source.Unlocated != "" {
		return source.Unlocated, source.Revision
	}
	return source.Identity, source.Revision
}

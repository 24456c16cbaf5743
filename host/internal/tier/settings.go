package tier

import (
	"errors"
	"fmt"

	"github.com/kvhost/kvhost/config"
)

// Configure fits a configuration to the engine: the model's name takes in
// the engine's identity, and the connector gets a tier's defaults.
func (h Hello) Configure(c config.Config) (config.Config, error) {
	identity, revision := h.identify(c.Model)
	if revision == "" && c.Model.Revision == "" && !h.Identified {
		return c, errors.New("model.revision: is required, because this engine does not say which weights it has; " +
			"set it to any text that names them")
	}
	c.Model.Name = fmt.Sprintf("%q %q %q", c.Model.Name, identity, revision)
	var err error
	c.Connector, err = c.Connector.AsTier()
	return c, err
}

// identify chooses among the engine's accounts of itself by what the user has said of the model.
func (h Hello) identify(model config.Model) (identity, revision string) {
	switch named := model.Name != config.Default().Model.Name; {
	case named && h.Unlocated != "":
		return h.Unlocated, h.Revision
	case model.Revision != "" && h.Snapshot != "":
		return h.Snapshot, ""
	}
	return h.Identity, h.Revision
}

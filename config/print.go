package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/kvhost/kvhost/sdk"
)

// WriteYAML writes every setting as a file that [Load] reads back. Only a running
// connector knows its defaults and its secrets, so its account of itself, from
// client.Process.Settings, stands in for c.Connector.Spec; nil means no connector.
func (c Config) WriteYAML(w io.Writer, connector map[string]any) error {
	section := map[string]any{"name": None}
	if connector != nil {
		section = maps.Clone(connector)
		section["window"] = c.Connector.Window
	}
	if len(c.Connector.PluginDirs) > 0 {
		section["plugin_dirs"] = c.Connector.PluginDirs
	}
	c.Cache.Secret = hide(c.Cache.Secret)
	// By way of JSON, so that the tags that name the keys also print them, in order.
	text, err := json.Marshal(struct {
		Model     modelSettings     `json:"model"`
		Cache     cacheSettings     `json:"cache"`
		Scheduler schedulerSettings `json:"scheduler"`
		Connector map[string]any    `json:"connector"`
		Llama     any               `json:"llama,omitempty"`
		Server    any               `json:"server"`
		KVEvents  any               `json:"kv_events,omitempty"`
		Synthetic syntheticSettings `json:"synthetic"`
		Replay    replaySettings    `json:"replay"`
	}{
		c.Model.settings(), c.Cache.settings(), schedulerSettings(c.Scheduler), section,
		c.printableLlama(), c.Server.printable(), c.KVEvents.printable(), syntheticSettings(c.Synthetic), replaySettings(c.Replay),
	})
	if err != nil {
		return err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(escapeControls(text), &document); err != nil {
		return err
	}
	c.restyle(&document, false)
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(&document); err != nil {
		return err
	}
	return encoder.Close()
}

// controls may stand bare in JSON, but not in YAML.
var controls = regexp.MustCompile(`[\x7f-\x9f\x{feff}\x{fffe}\x{ffff}]`)

func escapeControls(text []byte) []byte {
	return controls.ReplaceAllFunc(text, func(control []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, bytes.Runes(control)[0])
	})
}

// restyle drops JSON's braces and needless quotes, and puts names first. Within the connector's
// section it puts references back, since the connector may not know that they hold secrets.
func (c Config) restyle(node *yaml.Node, inConnector bool) {
	node.Style = 0
	if written, ok := c.references[node.Value]; ok && inConnector && node.Tag == "!!str" {
		node.Value = written
	} else {
		node.Value = escapeReferences(node.Value)
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		if node.Content[i].Value == "name" {
			node.Content = slices.Concat(node.Content[i:i+2], node.Content[:i], node.Content[i+2:])
		}
	}
	for i, child := range node.Content {
		if node.Kind != yaml.MappingNode {
			c.restyle(child, inConnector)
		} else {
			isValue := i%2 == 1
			c.restyle(child, isValue && (inConnector || node.Content[i-1].Value == "connector"))
		}
	}
}

func (m Model) settings() modelSettings {
	s := modelSettings{Name: m.Name, Path: sdk.Path(m.Path), Revision: m.Revision}
	for _, g := range m.Groups {
		s.Groups = append(s.Groups, groupSettings{
			Kind: g.Kind, BlockTokens: unlessZero(g.BlockTokens), Window: unlessZero(g.Window),
			BytesPerToken: unlessZero(sdk.Size(g.BytesPerToken)), StateBytes: unlessZero(sdk.Size(g.StateBytes)),
		})
	}
	return s
}

func (c Cache) settings() cacheSettings {
	return cacheSettings{c.Namespace, c.Secret, c.BlockTokens, c.Blocks, c.ChunkTokens, retention(c.Retention), c.OffloadPromptOnly}
}

// printableLlama is nil if there is no model to apply it to, and nothing was set.
func (c Config) printableLlama() any {
	l := c.Llama
	if c.Model.Path == "" && l == Default().Llama {
		return nil
	}
	return struct {
		llamaSettings
		StartTimeout string `json:"start_timeout"`
		StepTimeout  string `json:"step_timeout"`
	}{l.settings(), l.StartTimeout.String(), l.StepTimeout.String()}
}

func (l Llama) settings() llamaSettings {
	return llamaSettings{
		Path: sdk.Path(l.Path), Threads: l.Threads, GPULayers: l.GPULayers, KVType: l.KVType, ChatTemplate: sdk.Path(l.ChatTemplate),
		StartTimeout: l.StartTimeout, StepTimeout: l.StepTimeout,
	}
}

func (s Server) printable() any {
	s.APIKey, s.AdminKey = hide(s.APIKey), hide(s.AdminKey)
	return struct {
		serverSettings
		DrainTimeout string `json:"drain_timeout"`
		StallTimeout string `json:"stall_timeout"`
	}{serverSettings(s), s.DrainTimeout.String(), s.StallTimeout.String()}
}

func unlessZero[T ~int | ~int64](value T) *T {
	if value == 0 {
		return nil
	}
	return &value
}

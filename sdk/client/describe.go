package client

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"strings"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Description is what a connector says of itself before it is opened.
type Description struct {
	Name    string   `json:"name"`
	Summary string   `json:"summary"`
	Version string   `json:"version,omitempty"`
	Options []Option `json:"options"`
}

// Option is one declared key of a connector's options.
type Option struct {
	// Name joins nested keys with dots.
	Name string `json:"name"`
	Type string `json:"type"`
	// Default is nil if there is none.
	Default any    `json:"default"`
	Doc     string `json:"doc"`
	Secret  bool   `json:"secret"`
}

func decodeDescription(described *pb.Description) Description {
	description := Description{Name: described.Name, Summary: described.Summary, Version: described.Version}
	for _, o := range described.Options {
		description.Options = append(description.Options, Option{o.Name, o.Type, decodeJSON(o.DefaultJson), o.Doc, o.Secret})
	}
	return description
}

// decodeJSON returns nil for bad text: it is only ever printed.
func decodeJSON(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// Spec returns the spec that the process was started with, defaults filled in.
func (p *Process) Spec() sdk.Spec { return p.spec }

// Description returns what the connector said of itself before it was opened.
func (p *Process) Description() Description { return p.description }

// Traits returns what the connector declared when it opened.
func (p *Process) Traits() sdk.Traits {
	traits := sdk.Traits{
		Concurrency: int(p.opened.Concurrency), DeclinesStores: p.opened.DeclinesStores,
		Persistent: p.opened.Persistent, Shared: p.opened.Shared, Notices: p.opened.Notices,
		ReadsPeers: p.opened.ReadsPeers, PeerAddress: p.opened.PeerAddress,
		CannotReset: !p.opened.CanReset, CannotDropTenant: !p.opened.CanDropTenant,
	}
	for _, text := range p.opened.ChildrenJson {
		child, _ := decodeJSON(text).(map[string]any)
		traits.Children = append(traits.Children, child)
	}
	return traits
}

// Supports reports whether the connector answers op.
func (p *Process) Supports(op Op) bool {
	switch op {
	case OpReset:
		return p.opened.CanReset
	case OpDropTenant:
		return p.opened.CanDropTenant
	case OpFlush:
		return p.opened.CanFlush
	case OpStats:
		return p.opened.CanStats
	}
	return true
}

const redacted = "(secret)"

// Settings returns the connector's settings in the shape of a configuration file,
// fit to print: defaults are filled in, and secret options and the values of its
// environment are hidden.
func (p *Process) Settings() map[string]any {
	s := p.spec
	settings := map[string]any{
		"role": s.Role.String(), "options": p.printableOptions(),
		"lookup_timeout": s.LookupTimeout.String(), "job_timeout": s.JobTimeout.String(),
		"start_timeout": s.StartTimeout.String(), "stop_timeout": s.StopTimeout.String(),
	}
	for key, text := range map[string]string{"name": s.Name, "id": s.ID, "path": string(s.Path), "sha256": s.SHA256, "attach": string(s.Attach)} {
		if text != "" {
			settings[key] = text
		}
	}
	if s.Required {
		settings["required"] = true
	}
	if len(s.Args) > 0 {
		settings["args"] = s.Args
	}
	if len(s.Env) > 0 {
		env := map[string]any{}
		for name := range s.Env {
			env[name] = redacted
		}
		settings["env"] = env
	}
	return settings
}

func (p *Process) printableOptions() map[string]any {
	// Secrets are looked for in what the connector got, whatever Go types held it.
	text, _ := json.Marshal(p.spec.Options)
	options, _ := decodeJSON(string(text)).(map[string]any)
	children := p.Traits().Children
	for _, option := range p.description.Options {
		options = replaceOption(options, option.Name, func(given any) any {
			switch path, _ := given.(string); {
			case given == nil:
				return option.Default
			case option.Secret:
				return redacted
			case option.Type == "path" && path != "" && !filepath.IsAbs(path):
				return filepath.Join(p.dir, path) // The printed file may be saved anywhere.
			case option.Type != "connector" && option.Type != "list of connector":
				return given
			}
			// Only a child knows which of its options are secret, so its own
			// account stands in for what was written.
			list, isList := given.([]any)
			count := max(len(list), 1)
			if count > len(children) {
				return redacted
			}
			own := children[:count]
			if children = children[count:]; isList {
				return own
			}
			return own[0]
		})
	}
	return options
}

// replaceOption returns a copy of options with the value at a dotted name replaced.
func replaceOption(options map[string]any, name string, replace func(given any) any) map[string]any {
	head, rest, nested := strings.Cut(name, ".")
	for key := range options {
		if strings.EqualFold(key, name) { // A key may hold a dot itself.
			head, nested = key, false
			break
		} else if strings.EqualFold(key, head) {
			head = key
		}
	}
	value := options[head]
	if !nested {
		value = replace(value)
	} else if inner, ok := value.(map[string]any); ok {
		// A section that was left out is usually off, so its defaults are not shown.
		value = replaceOption(inner, rest, replace)
	}
	replaced := map[string]any{}
	maps.Copy(replaced, options)
	if value != nil {
		replaced[head] = value
	}
	return replaced
}

package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// AsTier returns the connector as it runs behind the memory tier of another engine,
// such as vLLM. There, offloading keeps chunks on disk unless it is given memory.
func (c Connector) AsTier() (Connector, error) {
	if !c.Enabled() {
		return c, errors.New("connector.name: is none, so the tier could keep nothing; name a connector")
	}
	var err error
	c.Options, err = withTierDefaults(c.Spec, c.Dir)
	return c, err
}

// Summary says in a few words where the connector keeps chunks.
func (c Connector) Summary() string { return summary(c.Spec) }

func summary(spec sdk.Spec) string {
	var parts []string
	for _, child := range children(spec) {
		parts = append(parts, summary(child.Spec))
	}
	if disk, _ := spec.Options["disk"].(map[string]any); isBuiltIn(spec, "offloading") && disk["size"] != nil {
		parts = append(parts, fmt.Sprintf("up to %v in %v", disk["size"], disk["path"]))
	}
	name := cmp.Or(string(spec.Path), string(spec.Attach), spec.Name)
	if len(parts) == 0 {
		return name
	}
	return fmt.Sprintf("%s (%s)", name, strings.Join(parts, "; "))
}

// OnlyOffloads reports whether the connector surely has no store but offloading's memory and disks.
func (c Connector) OnlyOffloads() bool { return onlyOffloads(c.Spec) }

func onlyOffloads(spec sdk.Spec) bool {
	if under := children(spec); len(under) > 0 {
		return !slices.ContainsFunc(under, func(c child) bool { return !onlyOffloads(c.Spec) })
	}
	return isBuiltIn(spec, "offloading")
}

func isBuiltIn(spec sdk.Spec, name string) bool {
	return spec.Name == name && spec.Path == "" && spec.Attach == ""
}

// child is a connector under multi, and the tree that it was read from.
type child struct {
	sdk.Spec
	given map[string]any
}

// children returns nil for any connector but multi, and for options that multi will refuse.
func children(spec sdk.Spec) []child {
	list, _ := spec.Options["connectors"].([]any)
	if !isBuiltIn(spec, "multi") {
		return nil
	}
	found := make([]child, len(list))
	for i, item := range list {
		found[i].given, _ = item.(map[string]any)
		if found[i].given == nil || sdk.DecodeOptions(found[i].given, &found[i].Spec, "") != nil {
			return nil
		}
	}
	return found
}

// withTierDefaults returns a connector's options. Relative paths in them start at dir.
func withTierDefaults(spec sdk.Spec, dir string) (map[string]any, error) {
	if isBuiltIn(spec, "offloading") {
		return onDiskByDefault(spec.Options, dir)
	}
	var list []any
	for _, c := range children(spec) {
		options, err := withTierDefaults(c.Spec, dir)
		if err != nil {
			return nil, err
		}
		changed := maps.Clone(c.given)
		if options != nil {
			changed["options"] = options
		}
		list = append(list, changed)
	}
	if list == nil {
		return spec.Options, nil
	}
	options := maps.Clone(spec.Options)
	options["connectors"] = list
	return options, nil
}

// onDiskByDefault changes offloading's defaults, since the engine has a memory tier.
func onDiskByDefault(given map[string]any, dir string) (map[string]any, error) {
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
	if disk["path"] == nil {
		cache, err := os.UserCacheDir()
		path := filepath.Join(cache, "kvhost", "kv")
		if err == nil {
			err = os.MkdirAll(path, 0o700)
		}
		if err != nil {
			return nil, fmt.Errorf("connector.options.disk.path: has no default here (%w); name a directory", err)
		}
		disk["path"] = path
	}
	if disk["size"] == nil {
		disk["size"] = shareOfVolume(volumeSize(absolute(dir, fmt.Sprint(disk["path"])))).String()
		disk["size_may_not_fit"] = true // Nobody chose it, and the tier keeps to the room that there is.
	}
	return options, nil
}

// shareOfVolume returns the disk's default size. It helps only if it holds much more than a
// GPU does. It follows the volume's size and not what is free, so that it stays the same
// from start to start, and among the engines that share the directory.
func shareOfVolume(volume sdk.Size) sdk.Size {
	const gib, least, most = 1 << 30, 10, 1024
	return min(max(volume/4/gib, least), most) * gib
}

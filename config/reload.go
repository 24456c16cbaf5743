package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// NeedsRestart lists the keys that differ in next, and that a running server cannot change.
// It can change its keys, and all of its connector but the role and whether there is one.
func (c Config) NeedsRestart(next Config) []string {
	next.Server.APIKey = c.Server.APIKey
	next.Server.AdminKey = c.Server.AdminKey
	keys := differences("", reflect.ValueOf(c.fixed()), reflect.ValueOf(next.fixed()))
	if c.Connector.Enabled() != next.Connector.Enabled() {
		keys = append(keys, "connector.name (to or from none)")
	}
	// A model decides these unless they are given, even if with the default's value.
	for _, key := range modelDefaults {
		if c.LeftToModel(key) != next.LeftToModel(key) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// fixed returns the settings that hold for a server's life.
func (c Config) fixed() settings {
	s := settings{
		Model: c.Model.settings(), Cache: c.Cache.settings(), Scheduler: schedulerSettings(c.Scheduler), Llama: c.Llama.settings(),
		Server: serverSettings(c.Server), Synthetic: syntheticSettings(c.Synthetic), Replay: replaySettings(c.Replay),
	}
	s.KVEvents = kvEventsSettings(c.KVEvents)
	s.Connector.Role = c.Connector.Role
	return s
}

// differences returns the dotted keys at which two settings structs differ.
func differences(key string, a, b reflect.Value) []string {
	if reflect.DeepEqual(a.Interface(), b.Interface()) {
		return nil
	}
	if a.Kind() != reflect.Struct {
		return []string{key}
	}
	var keys []string
	for i := range a.NumField() {
		name, _, _ := strings.Cut(a.Type().Field(i).Tag.Get("json"), ",")
		keys = append(keys, differences(strings.Trim(fmt.Sprint(key, ".", name), "."), a.Field(i), b.Field(i))...)
	}
	return keys
}

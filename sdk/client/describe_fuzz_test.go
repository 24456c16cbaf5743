package client

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

func FuzzSettingsHideASecretHoweverItIsWritten(f *testing.F) {
	const secret = "hunter2"
	f.Add(`{"key": "hunter2", "auth": {"key": "hunter2"}}`)
	f.Add(`{"KEY": "hunter2", "Auth": {"\u212Aey": "hunter2"}}`)
	f.Add(`{"key": null, "Key": "hunter2", "auth": {}, "AUTH": {"key": "hunter2"}}`)
	f.Add(`{"auth.key": "hunter2"}`)
	declared := Description{Options: []Option{{Name: "key", Secret: true}, {Name: "auth.key", Secret: true}}}
	f.Fuzz(func(t *testing.T, text string) {
		var given map[string]any
		var options struct {
			Key  string `json:"key"`
			Auth struct {
				Key string `json:"key"`
			} `json:"auth"`
		}
		if json.Unmarshal([]byte(text), &given) != nil || sdk.DecodeOptions(given, &options, "") != nil {
			return
		}
		p := &Process{spec: sdk.Spec{Options: given}, description: declared, opened: &pb.Opened{}}
		if printed := fmt.Sprint(p.Settings()); strings.Contains(printed, secret) {
			t.Errorf("the settings are %s", printed)
		}
	})
}

package vllm

import (
	"cmp"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

type objectTierConfig struct {
	Type   string `json:"type"`
	Prefix string `json:"prefix"`
	Mode   string `json:"access_mode" oneof:"readwrite read write"`
	Store  struct {
		Bucket       string   `json:"bucket"`
		Endpoint     string   `json:"endpoint_override"`
		Scheme       string   `json:"scheme" oneof:"http https"`
		Region       string   `json:"region"`
		AccessKey    string   `json:"access_key" secret:"true"`
		SecretKey    string   `json:"secret_key" secret:"true"`
		SessionToken string   `json:"session_token" secret:"true"`
		CABundle     sdk.Path `json:"ca_bundle"`
		Backend      any      `json:"backend_params"`
	} `json:"store_config"`

	Backpressure any `json:"backpressure" ignored:"the host drops the stores that a slow tier cannot take"`
	Threads      any `json:"io_threads" ignored:"the connector keeps many requests in flight without threads"`
	Events       any `json:"enable_kv_events" ignored:"the object store reports no events"`
	Locality     any `json:"locality" ignored:"requests cannot choose tiers"`
}

var accessModes = map[string]sdk.Role{"read": sdk.Consumer, "write": sdk.Producer}

// objectTier returns the s3 connector that stands for an obj tier.
func (t *translator) objectTier(at string, tier map[string]any) map[string]any {
	var c objectTierConfig
	t.decode(at, tier, &c)
	store := c.Store
	if store.Bucket == "" {
		t.refuse(at+".store_config.bucket", "is missing; name the bucket to keep chunks in")
	}
	if store.Endpoint == "" {
		t.refuse(at+".store_config.endpoint_override", "is missing; give the server's host and port")
	}
	if store.Backend != nil {
		t.ignore(at+".store_config.backend_params", "the connector does not use NIXL")
	}
	if !strings.Contains(store.Endpoint, "://") {
		store.Endpoint = cmp.Or(store.Scheme, "http") + "://" + store.Endpoint
	}
	options := map[string]any{}
	for name, value := range map[string]string{
		"endpoint": store.Endpoint, "bucket": store.Bucket, "prefix": c.Prefix, "region": store.Region, "ca_bundle": string(store.CABundle),
		"access_key": store.AccessKey, "secret_key": store.SecretKey, "session_token": store.SessionToken,
	} {
		if value != "" {
			options[name] = value
		}
	}
	return map[string]any{"name": "s3", "role": accessModes[c.Mode].String(), "options": options}
}

package config

import (
	"reflect"
	"testing"
)

func TestOnDiskByDefault(t *testing.T) {
	type options = map[string]any
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	for _, c := range []struct{ given, want options }{
		{nil, options{"memory": 0, "disk": options{"path": cache + "/kvhost/kv", "direct": true}}},
		{options{"disk": options{"path": "/kv", "direct": false}}, options{"memory": 0, "disk": options{"path": "/kv", "direct": false}}},
		{options{"memory": "1GiB"}, options{"memory": "1GiB"}},
	} {
		if got, err := onDiskByDefault(c.given); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v became %v, %v; want %v", c.given, got, err, c.want)
		}
	}
}

package config

import (
	"reflect"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

func TestAsTier(t *testing.T) {
	type tree = map[string]any
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	size := shareOfVolume(volumeSize(cache)).String()
	byDefault := tree{"memory": 0, "disk": tree{"path": cache + "/kvhost/kv", "direct": true, "size": size, "size_may_not_fit": true}}
	chosen := tree{"path": "/kv", "direct": false, "size": "1GiB"}
	under := func(children ...any) tree { return tree{"connectors": children} }
	for _, c := range []struct {
		name        string
		given, want tree
		summary     string
	}{
		{"offloading", nil, byDefault, "offloading (up to " + size + " in " + cache + "/kvhost/kv)"},
		{"offloading", tree{"disk": chosen}, tree{"memory": 0, "disk": chosen}, "offloading (up to 1GiB in /kv)"},
		{"offloading", tree{"memory": "1GiB"}, tree{"memory": "1GiB"}, "offloading"},
		{"multi", under(tree{"name": "offloading"}, tree{"name": "s3"}),
			under(tree{"name": "offloading", "options": byDefault}, tree{"name": "s3"}),
			"multi (offloading (up to " + size + " in " + cache + "/kvhost/kv); s3)"},
		{"multi", under("offloading"), under("offloading"), "multi"},
	} {
		got, err := Connector{Spec: sdk.Spec{Name: c.name, Options: c.given}}.AsTier()
		if err != nil || !reflect.DeepEqual(got.Options, c.want) {
			t.Errorf("%v became %v, %v; want %v", c.given, got.Options, err, c.want)
		}
		equal(t, "summary", got.Summary(), c.summary)
	}
}

func TestTheDefaultDiskIsABoundedShare(t *testing.T) {
	for volume, want := range map[sdk.Size]sdk.Size{0: 10 << 30, 1000 << 30: 250 << 30, 30 << 40: 1 << 40} {
		equal(t, volume.String(), shareOfVolume(volume), want)
	}
	dir := t.TempDir()
	if size := volumeSize(dir); size == 0 || volumeSize(dir+"/not/made") != size {
		t.Errorf("a directory's volume has %v, and that of one to be made in it %v", size, volumeSize(dir+"/not/made"))
	}
}

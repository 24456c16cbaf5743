package tier

import (
	"testing"

	"github.com/kvhost/kvhost/config"
)

func TestTheModelsSettingsChooseTheIdentity(t *testing.T) {
	offline := Hello{Identity: "repository", Unlocated: "anywhere", Revision: "commit", Snapshot: "path"}
	unnamed := config.Default().Model.Name
	for _, c := range []struct {
		hello              Hello
		model              config.Model
		identity, revision string
	}{
		{offline, config.Model{Name: unnamed}, "repository", "commit"},
		{offline, config.Model{Name: unnamed, Revision: "1"}, "path", ""},
		{offline, config.Model{Name: "mine"}, "anywhere", "commit"},
		{offline, config.Model{Name: "mine", Revision: "1"}, "anywhere", "commit"},
		{Hello{Identity: "all", Revision: "2"}, config.Model{Name: "mine"}, "all", "2"},
	} {
		identity, revision := c.hello.identify(c.model)
		if identity != c.identity || revision != c.revision {
			t.Errorf("%+v: got %q at %q, want %q at %q", c.model, identity, revision, c.identity, c.revision)
		}
	}
}

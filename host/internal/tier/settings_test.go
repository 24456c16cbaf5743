package tier

import (
	"testing"

	"github.com/kvhost/kvhost/config"
)

func TestTheModelsSettingsChooseTheIdentity(t *testing.T) {
	offline := Hello{
		Identity: "path", Unlocated: "anywhere",
		OnHub: &Source{Identity: "repository", Unlocated: "anywhere on the Hub", Revision: "commit"},
	}
	unnamed := config.Default().Model.Name
	for _, c := range []struct {
		hello              Hello
		model              config.Model
		identity, revision string
	}{
		{offline, config.Model{Name: unnamed}, "repository", "commit"},
		{offline, config.Model{Name: unnamed, Revision: "1"}, "path", ""},
		{offline, config.Model{Name: "mine"}, "anywhere on the Hub", "commit"},
		{offline, config.Model{Name: "mine", Revision: "1"}, "anywhere", ""},
		{Hello{Identity: "all", Revision: "2"}, config.Model{Name: "mine"}, "all", "2"},
	} {
		identity, revision := c.hello.identify(c.model)
		if identity != c.identity || revision != c.revision {
			t.Errorf("%+v: got %q at %q, want %q at %q", c.model, identity, revision, c.identity, c.revision)
		}
	}
}

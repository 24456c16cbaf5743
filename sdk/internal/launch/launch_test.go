package launch_test

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

const versionsVariable = "TEST_PLUGIN_VERSIONS"

type describer struct {
	pb.UnimplementedConnectorServer
}

func (describer) Describe(context.Context, *pb.DescribeRequest) (*pb.Description, error) {
	return &pb.Description{}, nil
}

func TestMain(m *testing.M) {
	var versions []int
	if json.Unmarshal([]byte(os.Getenv(versionsVariable)), &versions) != nil {
		m.Run()
		return
	}
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake, VersionedPlugins: wire.Plugins(describer{}, versions...),
		GRPCServer: wire.NewServer, Logger: hclog.NewNullLogger(),
	})
}

func start(t *testing.T, host []int, pluginVersions string) (*launch.Plugin, error) {
	self, _ := os.Executable()
	return launch.Start(t.Context(), launch.Config{
		Argv: []string{self}, Env: []string{versionsVariable + "=" + pluginVersions}, Versions: host, Logger: hclog.NewNullLogger(),
	})
}

func TestTheHighestSharedVersionIsPicked(t *testing.T) {
	for versions, want := range map[string]int{"[1]": 1, "[2]": 2, "[1,2]": 2, "[1,3]": 1, "[1,2,3]": 2} {
		p, err := start(t, []int{1, 2}, versions)
		if err != nil {
			t.Fatalf("%s: %v", versions, err)
		}
		if p.Kill(); p.Version != want {
			t.Errorf("a plugin of versions %s got %d, want %d", versions, p.Version, want)
		}
	}
}

func TestAnotherVersionIsRefusedWithBothNamed(t *testing.T) {
	for _, c := range []struct {
		host         []int
		plugin, want string
	}{
		{[]int{1}, "[2]", "it speaks contract version 2 and this host speaks version 1;"},
		{[]int{2, 3}, "[1]", "it speaks contract version 1 and this host speaks version 2 or 3;"},
	} {
		if _, err := start(t, c.host, c.plugin); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

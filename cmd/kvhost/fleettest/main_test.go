//go:build fleet

package fleettest

import (
	"fmt"
	"os"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

// The programs that mk/fleet.mk installs.
var (
	kvhost        = os.Getenv("FLEET_KVHOST")
	vllmRouter    = []string{os.Getenv("FLEET_ROUTER")}
	sglangRouter  = []string{os.Getenv("FLEET_SGLANG_ROUTER"), "launch"}
	nixlConnector = os.Getenv("FLEET_NIXL_CONNECTOR")
	nixlLibrary   = os.Getenv("FLEET_NIXL_LIBRARY")
	mooncakeVenv  = os.Getenv("MOONCAKE_VENV")
	dynamoPython  = os.Getenv("FLEET_DYNAMO")
	guidellm      = os.Getenv("FLEET_GUIDELLM")
	tokenizer     = os.Getenv("FLEET_TOKENIZER")
)

func TestMain(m *testing.M) {
	if kvhost == "" || !testkit.NetworkIsIsolated() {
		fmt.Fprintln(os.Stderr, "Run `make test-fleet`: these tests need outside programs and a network of their own.")
		os.Exit(1)
	}
	m.Run()
}

//go:build fleet

package fleettest

import (
	"fmt"
	"net"
	"os"
	"slices"
	"testing"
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
	// Some of those programs listen on every interface.
	links, err := net.Interfaces()
	exposed := slices.ContainsFunc(links, func(link net.Interface) bool {
		return link.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp
	})
	if kvhost == "" || exposed || err != nil {
		fmt.Fprintln(os.Stderr, "Run `make test-fleet`: these tests need outside programs and a network of their own.")
		os.Exit(1)
	}
	m.Run()
}

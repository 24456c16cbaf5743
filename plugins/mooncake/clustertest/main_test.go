//go:build mooncake

package clustertest

import (
	"fmt"
	"net"
	"os"
	"testing"
)

var (
	venv   = os.Getenv("MOONCAKE_VENV")
	kvhost = os.Getenv("MOONCAKE_TEST_KVHOST")
)

func TestMain(m *testing.M) {
	if venv == "" || kvhost == "" || !isolated() {
		fmt.Fprintln(os.Stderr, "Run `make test-mooncake`: these tests need the wheel, a kvhost binary and a network of their own.")
		os.Exit(1)
	}
	m.Run()
}

// isolated reports whether loopback is the only interface that is up. Mooncake
// listens on all of them.
func isolated() bool {
	links, err := net.Interfaces()
	for _, link := range links {
		if link.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return false
		}
	}
	return err == nil
}

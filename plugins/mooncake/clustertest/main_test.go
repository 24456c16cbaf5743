//go:build mooncake

package clustertest

import (
	"fmt"
	"os"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

var (
	venv   = os.Getenv("MOONCAKE_VENV")
	kvhost = os.Getenv("MOONCAKE_TEST_KVHOST")
)

func TestMain(m *testing.M) {
	if venv == "" || kvhost == "" || !testkit.NetworkIsIsolated() {
		fmt.Fprintln(os.Stderr, "Run `make test-mooncake`: these tests need the wheel, a kvhost binary and a network of their own.")
		os.Exit(1)
	}
	m.Run()
}

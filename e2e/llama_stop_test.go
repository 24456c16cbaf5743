//go:build llama

package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/kvhost/kvhost/internal/testkit"
)

func TestLlamaLeavesStoppingToTheHost(t *testing.T) {
	t.Parallel()
	s := startModel(t, "dense")
	before := descendants(s.cmd.Process.Pid)
	for _, pid := range before {
		testkit.Signal(t, pid, syscall.SIGTERM)
	}
	s.continuesFor(8, randomPrompt(1, 40), 0, nil)
	if after := descendants(s.cmd.Process.Pid); !slices.Equal(after, before) {
		t.Errorf("the host's processes were %v, and are now %v", before, after)
	}
}

//go:build examples

package examples_test

import (
	"testing"
)

func TestBaselineConnectorUnderTodaysHost(t *testing.T) {
	dir := scaffold(t, fromMake(t, "BASELINE_TREE"))
	conforms(t, dir)
	replays(t, dir)
}

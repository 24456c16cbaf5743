package conformance

import (
	"cmp"
	"os"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// Main is the body of a TestMain. It serves plugin if a host or the suite started
// the test binary as a connector, and otherwise runs the tests.
func Main(m *testing.M, plugin sdk.Plugin) {
	if startedAsPlugin() {
		sdk.Serve(plugin)
		return
	}
	m.Run()
}

func startedAsPlugin() bool {
	return os.Getenv(wire.Handshake.MagicCookieKey) == wire.Handshake.MagicCookieValue
}

// Test runs each case as a subtest of t. Relative paths in the options start at a
// temporary directory, unless config has a Dir.
func Test(t *testing.T, config Config) {
	t.Helper()
	if startedAsPlugin() {
		// Going on would start this binary again, without end.
		t.Fatal("this test binary was started as a connector but ran its tests; call conformance.Main from TestMain")
	}
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	s, err := newSuite(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer s.close()
	for _, c := range s.cases {
		t.Run(c.name, func(t *testing.T) {
			var result Result
			switch result, err = s.run(c); {
			case err != nil:
				t.Fatal(err)
			case result.Status == Failed:
				t.Fatalf("with seed %d\n%v", cmp.Or(result.Failure.Seed, s.Seed), result.Failure)
			case result.Status == Skipped:
				t.Skip(result.Note)
			case result.Note != "":
				t.Log(result.Note)
			}
		})
		if err != nil {
			return
		}
		if s.report.Stopped != "" {
			t.Fatalf("no more cases were run: %s", s.report.Stopped)
		}
	}
}

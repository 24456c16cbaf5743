package launch

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func FuzzOutputCannotDriveTheTerminal(f *testing.F) {
	f.Add("plain \x1b[2J\r\n\npanic: oh\n")
	f.Add(`{"@level":"warn","@message":"a\u001b[2J","@module":"m\r","k\u0007":1}` + "\n")
	for _, value := range []string{`"\u001b[2J"`, `"a\n\u001b[2J"`, `["\u001b"]`, `{"a\u001b":"\r"}`} {
		f.Add(`{"@level":"warn","@message":"m","field":` + value + "}\n")
	}
	f.Fuzz(func(t *testing.T, output string) {
		var log strings.Builder
		relay := newChildRunner(Config{Logger: hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Trace})}).newRelay()
		_, _ = relay.Write([]byte(output))
		relay.flush()
		if strings.ContainsAny(log.String(), "\x00\a\b\r\x1b") {
			t.Errorf("the log has %q", log.String())
		}
	})
}

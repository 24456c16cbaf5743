package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kvhost/kvhost/host"
)

// TestMain puts this binary on PATH as kvhost, since only a connector's own process can describe it.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"kvhost": main}) }

func TestAnUnsoundReportFailsTheRun(t *testing.T) {
	for _, report := range []host.Report{{WrongKVBlocks: 1}, {LeakedBlocks: 1}} {
		if err := verdict(&report); err == nil || exitStatus(failure{err}) != 1 {
			t.Errorf("%+v: got %v", report, err)
		}
	}
}

func TestLogLinesGoAboveTheStatus(t *testing.T) {
	for columns, want := range map[int]string{
		0: "log\n",
		5: eraseLine + "work" + eraseLine + "log\nwork" + eraseLine,
	} {
		var out strings.Builder
		w := statusWriter{out: &out, columns: columns}
		w.show("working")
		fmt.Fprintln(&w, "log")
		w.show("")
		if out.String() != want {
			t.Errorf("%d columns: got %q, want %q", columns, out.String(), want)
		}
	}
}

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kvhost/kvhost/host"
)

// revisits is a trace that cycles through eight prompts of 1,100 tokens, far more
// than smallPool holds, so every request after the eighth can hit externally.
func revisits(requests int) (lines []string) {
	for i := range requests {
		id := i % 8 * 3
		lines = append(lines, fmt.Sprintf(`{"timestamp": %d, "input_length": 1100, "output_length": 3, "hash_ids": [%d, %d, %d]}`, i*1000, id, id+1, id+2))
	}
	return lines
}

const smallPool = "KVHOST_CACHE_BLOCKS=160"

func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../config/examples")
	if err != nil {
		t.Fatal(err)
	}
	program := kvhost(t)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(program)+":"+env.Getenv("PATH"))
			env.Vars = append(env.Vars, patient, noRaceSleep, "EXAMPLES="+examples, "XDG_RUNTIME_DIR="+filepath.Join(env.WorkDir, ".run"))
			return os.WriteFile(filepath.Join(env.WorkDir, "revisits.jsonl"), []byte(strings.Join(revisits(40), "\n")), 0o600)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exitsCommand, "samedigest": sameDigestCommand},
	})
}

// exitsCommand is "exits STATUS PROGRAM ARG...".
func exitsCommand(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec(args[1], args[2:]...); fmt.Sprint(err) != "exit status "+args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// sameDigestCommand is "samedigest REPORT REPORT".
func sameDigestCommand(ts *testscript.TestScript, _ bool, args []string) {
	var a, b host.Report
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[0])), &a))
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(args[1])), &b))
	if a.OutputDigest == "" || a.OutputDigest != b.OutputDigest {
		ts.Fatalf("the digests are %q and %q", a.OutputDigest, b.OutputDigest)
	}
}

package supervise_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/kvhost/kvhost/sdk/internal/proctest"
	"github.com/kvhost/kvhost/sdk/supervise"
)

func TestDoneWaitsForEveryDescendant(t *testing.T) {
	for name, prefix := range map[string]string{"plain": "", "in a new session": "setsid", "without an environment": "env -i"} {
		t.Run(name, func(t *testing.T) {
			output, input, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer output.Close()
			cmd := exec.Command("/bin/sh", "-c", prefix+` /bin/sh -c 'sleep 600 & echo $$; wait' & wait`)
			cmd.Stdout = input
			child, err := supervise.Spawn(cmd)
			if input.Close(); err != nil {
				t.Fatal(err)
			}
			var descendant int
			if _, err := fmt.Fscan(output, &descendant); err != nil || !proctest.Running(descendant) {
				t.Fatalf("no descendant runs: %v", err)
			}
			child.Kill()
			proctest.Receive(t, child.Done())
			if proctest.Running(descendant) || !proctest.Reaped(child.PID()) {
				t.Error("Done was closed while a process was left")
			}
		})
	}
}

func TestOneChildsEndSparesAnother(t *testing.T) {
	bystander, err := supervise.Spawn(exec.Command("sleep", "600"))
	if err != nil {
		t.Fatal(err)
	}
	defer bystander.Kill()
	child, err := supervise.Spawn(exec.Command("/bin/sh", "-c", "exit 3"))
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Wait(); fmt.Sprint(err) != "exit status 3" {
		t.Errorf("Wait gave %v", err)
	}
	proctest.Eventually(t, "the other child is seen to run", func() bool { return proctest.Running(bystander.PID()) })
}

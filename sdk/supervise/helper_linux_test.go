package supervise_test

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/kvhost/kvhost/sdk/supervise"
)

func TestTheEndOfAHelperIsExplained(t *testing.T) {
	var logged []string
	script := `until read word <&3; do :; done; echo private; echo >&2; printf 'no disk' >&2; exit 7`
	h, err := supervise.StartHelper(exec.Command("/bin/sh", "-c", script), 1, func(line string) bool {
		logged = append(logged, line)
		return line != "private"
	})
	if err != nil {
		t.Fatal(err)
	}
	_, _ = fmt.Fprintln(h.Sockets[0], "ping")
	<-h.Done()
	h.Kill(errors.New("too late to be the cause"))
	if got, want := h.Err().Error(), `exit status 7; its last output was "no disk"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if want := []string{"private", "no disk"}; !slices.Equal(logged, want) {
		t.Errorf("logged %q, want %q", logged, want)
	}
}

func TestAKilledHelperGivesTheFirstCause(t *testing.T) {
	h, err := supervise.StartHelper(exec.Command("/bin/sh", "-c", "echo ready >&3; exec sleep 600"), 1, func(string) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(h.Sockets[0]).ReadString('\n'); line != "ready\n" {
		t.Fatalf("read %q, %v", line, err)
	}
	cause := errors.New("it hung")
	h.Kill(cause)
	if err := h.Stop(); err != nil || !errors.Is(h.Err(), cause) {
		t.Errorf("Stop gave %v, and Err %v", err, h.Err())
	}
}

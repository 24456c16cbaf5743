package control

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

// ownMachine keeps a test from the machine's real hosts, and returns a login's XDG_RUNTIME_DIR.
func ownMachine(t *testing.T) string {
	logins, temp := loginRoot, tempRoot
	t.Cleanup(func() { loginRoot, tempRoot = logins, temp })
	loginRoot, tempRoot = t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", tempRoot)
	return filepath.Join(loginRoot, fmt.Sprint(os.Getuid()))
}

func startListening(t *testing.T, runtime, instance string) {
	t.Setenv("XDG_RUNTIME_DIR", runtime)
	s := listen(instance, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }), hclog.NewNullLogger())
	t.Cleanup(s.close)
}

func answering(t *testing.T) (count int) {
	hosts, _ := Local()
	for _, host := range hosts {
		if _, err := host.Status(t.Context()); err == nil {
			count++
		}
	}
	return count
}

func TestALoginAndAServiceFindEachOtherAndNobodyElse(t *testing.T) {
	login, private := ownMachine(t), t.TempDir()
	startListening(t, login, "login")
	startListening(t, "", "service")
	startListening(t, private, "private")
	for _, c := range []struct {
		runtime, temp string
		want          int
	}{
		{login, tempRoot, 2},
		{login + "/", t.TempDir(), 2},
		{"", tempRoot, 2},
		{private, tempRoot, 1},
		{t.TempDir(), tempRoot, 0},
		{"", t.TempDir(), 0},
	} {
		t.Setenv("XDG_RUNTIME_DIR", c.runtime)
		t.Setenv("TMPDIR", c.temp)
		if got := answering(t); got != c.want {
			t.Errorf("%+v: %d hosts answer", c, got)
		}
	}
}

func TestARemovedSocketIsMadeAgain(t *testing.T) {
	login := ownMachine(t)
	startListening(t, login, "host")
	after := func(what string, err error) {
		if err != nil {
			t.Fatal(err)
		}
		for deadline := time.Now().Add(30 * time.Second); answering(t) != 1; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the host is lost after", what)
			}
		}
	}
	after("a cleaner", os.Remove(filepath.Join(login, "kvhost", fmt.Sprintf("%d-host.sock", os.Getpid()))))
	after("its directory has gone", os.Rename(login, login+".old"))
	// After a logout, the user cannot make the directory again.
	after("a logout", errors.Join(os.Rename(login, login+".older"), os.Symlink("nowhere", login)))
}

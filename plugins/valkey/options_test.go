package valkey

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

// Package servertest has the tests that need a server.

func TestBadOptionsNameTheKeyAndNoSecret(t *testing.T) {
	for _, test := range []struct {
		given map[string]any
		want  string
	}{
		{map[string]any{"url": " valkeys://me:hunter2@127.0.0.1:1/3\n"}, ""},
		{map[string]any{"url": "redis://me:hunter2@127.0.0.1:port"}, "url: write redis://"},
		{map[string]any{"url": "127.0.0.1:1"}, "url: write redis://"},
		{map[string]any{"ttl": "1us"}, "ttl: 1µs is too short"},
		{map[string]any{"parallel": 0}, "parallel: 0 is out of range"},
		{map[string]any{"ca_bundle": "ca.pem"}, "url: has no TLS"},
		{map[string]any{"url": "rediss://127.0.0.1:1", "ca_bundle": "absent.pem"}, "ca_bundle: open"},
		{map[string]any{"url": "rediss://127.0.0.1:1", "key_file": "absent.pem"}, "cert_file: "},
	} {
		o := defaults
		if err := sdk.DecodeOptions(test.given, &o, t.TempDir()); err != nil {
			t.Fatal(err)
		}
		_, err := o.settings(sdk.Env{})
		if (err == nil) != (test.want == "") || err != nil && (!strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%v: got %v, want %q", test.given, err, test.want)
		}
	}
}

func TestAServerThatHangsUpAtTheStartIsAnOutage(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	_, err = Plugin().Open(t.Context(), sdk.Env{}, map[string]any{"url": "redis://me:hunter2@" + listener.Addr().String()})
	if !errors.Is(err, sdk.ErrUnavailable) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

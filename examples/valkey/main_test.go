package main

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

func TestMain(m *testing.M) { conformance.Main(m, plugin) }

func serverURL(t *testing.T) string {
	url := os.Getenv("VALKEY_TEST_URL")
	if url == "" {
		t.Skip("set VALKEY_TEST_URL to a server that the tests may fill and reconfigure, or run make test-examples")
	}
	return url
}

func TestConformance(t *testing.T) {
	conformance.Test(t, conformance.Config{Spec: sdk.Spec{Options: map[string]any{"url": serverURL(t)}}, Destructive: true})
}

func TestChunksExpireAndAFullServerSaysSo(t *testing.T) {
	ctx := t.Context()
	connector, err := open(ctx, sdk.Env{}, options{URL: serverURL(t), TTL: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	s, chunks := connector.(store), []sdk.Chunk{{Value: []byte("kv")}}
	defer s.Close()
	if _, err := s.Store(ctx, chunks); err != nil || s.TTL(ctx, name(chunks[0].Key)).Val() <= 0 {
		t.Errorf("the store gave %v, or its chunk never expires", err)
	}
	s.ConfigSet(ctx, "maxmemory", "1")
	defer s.ConfigSet(ctx, "maxmemory", "0")
	if _, err := s.Store(ctx, chunks); !errors.Is(err, sdk.ErrFull) {
		t.Errorf("a store to a full server gave %v", err)
	}
}

func TestACallEndsAtItsDeadline(t *testing.T) {
	connector, err := open(t.Context(), sdk.Env{JobTimeout: time.Hour}, options{URL: serverURL(t)})
	if err != nil {
		t.Fatal(err)
	}
	s := connector.(store)
	defer s.Close()
	if got := s.Options().WriteTimeout; got != time.Hour {
		t.Errorf("a store may take %v, not the host's job timeout", got)
	}
	if err := s.Do(t.Context(), "client", "pause", 30_000, "write").Err(); err != nil {
		t.Fatal(err)
	}
	defer s.ClientUnpause(t.Context())

	// A store that outlived its deadline would succeed when the pause ends.
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := s.Store(ctx, []sdk.Chunk{{Value: []byte("kv")}}); err == nil {
		t.Error("the store waited for the server")
	}
}

func TestARefusalNamesTheOptionAndNotThePassword(t *testing.T) {
	hangsUp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer hangsUp.Close()
	go func() {
		for conn, err := hangsUp.Accept(); err == nil; conn, err = hangsUp.Accept() {
			conn.Close()
		}
	}()
	for _, address := range []string{hangsUp.Addr().String(), "127.0.0.1:port"} {
		_, err := open(t.Context(), sdk.Env{}, options{URL: "redis://user:hunter2@" + address})
		if err == nil || !strings.HasPrefix(err.Error(), "url: ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

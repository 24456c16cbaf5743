package s3

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

// A real server cannot be told when to be busy. Package servertest has the rest.
func TestABusyServerIsAskedOnceMore(t *testing.T) {
	var puts atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodPut || string(body) != "kv" || puts.Add(1) != 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	o := options{Endpoint: server.URL, Bucket: "cache", Region: "here", AccessKey: "me", SecretKey: "secret", Parallel: 1}
	connector, err := open(t.Context(), sdk.Env{Logger: hclog.NewNullLogger()}, o)
	if err != nil {
		t.Fatalf("a server that is busy at the start gave %v", err)
	}
	chunks := []sdk.Chunk{{Value: []byte("kv")}}
	if outcomes, err := connector.Store(t.Context(), chunks); err != nil || outcomes[0] != sdk.Stored {
		t.Errorf("got %v and %v, want the second attempt to succeed", outcomes, err)
	}
	if _, err := connector.Store(t.Context(), chunks); err == nil || puts.Load() != 4 {
		t.Errorf("got %v after %d requests, want an error after two more", err, puts.Load())
	}
}

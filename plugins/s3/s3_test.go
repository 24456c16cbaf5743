package s3

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

func openAt(ctx context.Context, server *httptest.Server) (sdk.Connector, error) {
	return open(ctx, sdk.Env{}, options{Endpoint: server.URL, Bucket: "cache", Region: "here", AccessKey: "me", SecretKey: "secret", Parallel: 1})
}

func TestAServerThatIsDownAtTheStartIsAnOutage(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	for _, test := range []struct {
		name    string
		handler http.HandlerFunc
	}{
		{"busy", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }},
		{"hanging up", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		{"silent", func(_ http.ResponseWriter, r *http.Request) {
			giveUp()
			<-r.Context().Done()
		}},
	} {
		server := httptest.NewServer(test.handler)
		if _, err := openAt(ctx, server); !errors.Is(err, sdk.ErrUnavailable) {
			t.Errorf("a server that is %s gave %v, want %v", test.name, err, sdk.ErrUnavailable)
		}
		server.Close()
	}
}

// A real server cannot be told when to be busy. Package servertest has the rest.
func TestABusyServerIsAskedOnceMore(t *testing.T) {
	var puts atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, "<ListBucketResult/>")
		} else if string(body) != "kv" || puts.Add(1) != 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	connector, err := openAt(t.Context(), server)
	if err != nil {
		t.Fatal(err)
	}
	chunks := []sdk.Chunk{{Value: []byte("kv")}}
	if outcomes, err := connector.Store(t.Context(), chunks); err != nil || outcomes[0] != sdk.Stored {
		t.Errorf("got %v and %v, want the second attempt to succeed", outcomes, err)
	}
	if _, err := connector.Store(t.Context(), chunks); err == nil || puts.Load() != 4 {
		t.Errorf("got %v after %d requests, want an error after two more", err, puts.Load())
	}
}

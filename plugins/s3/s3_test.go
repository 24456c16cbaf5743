package s3

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

func TestAServerThatIsDownAtTheStartIsAnOutage(t *testing.T) {
	withoutAWS(t)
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
		_, err := open(ctx, sdk.Env{}, options{Endpoint: server.URL, Bucket: "cache", Addressing: "path", Anonymous: true, Parallel: 1})
		if !errors.Is(err, sdk.ErrUnavailable) {
			t.Errorf("a server that is %s gave %v, want %v", test.name, err, sdk.ErrUnavailable)
		}
		server.Close()
	}
}

func TestOpeningNamesTheRequestThatIsRefused(t *testing.T) {
	for _, test := range []struct {
		refused string
		role    sdk.Role
		want    string
	}{
		{"", sdk.Both, ""},
		{"LIST", sdk.Both, "cannot list the bucket"},
		{"HEAD", sdk.Both, "cannot look up an absent object"},
		{"PUT", sdk.Both, "cannot write an object"},
		{"GET", sdk.Both, "cannot read an object"},
		{"DELETE", sdk.Both, "cannot delete an object"},
		{"PUT", sdk.Consumer, ""},
		{"GET", sdk.Producer, ""},
	} {
		b := newBucket(t)
		b.refuse = func(kind string, _ *http.Request) (int, string) {
			if kind == test.refused {
				return http.StatusForbidden, "AccessDenied"
			}
			return 0, ""
		}
		s, err := b.open(t, test.role)
		// A bucket that can only be read still opens, and gives hits.
		if test.refused == "PUT" && test.role.Stores() {
			if err != nil || len(s.Health()) != 1 {
				t.Fatalf("%+v: got %v", test, err)
			}
			err = s.Health()[0].LastError
		}
		if test.want == "" && err != nil || test.want != "" && (!errors.Is(err, sdk.ErrDenied) || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%+v: got %v", test, err)
		}
		if len(b.objects) > 0 && test.refused != "DELETE" {
			t.Errorf("%+v: left %v", test, b.objects)
		}
	}
}

func TestOpeningDoesNotListTheChunks(t *testing.T) {
	b := newBucket(t)
	b.refuse = func(kind string, r *http.Request) (int, string) {
		if kind == "LIST" && strings.HasPrefix(folderOf(defaults.Prefix, ""), r.URL.Query().Get("prefix")) {
			return http.StatusGatewayTimeout, "TooMany"
		}
		return 0, ""
	}
	b.mustOpen(t)
}

func TestTheServerNamesTheRegion(t *testing.T) {
	b := newBucket(t)
	b.refuse = func(_ string, r *http.Request) (int, string) {
		if !strings.Contains(r.Header.Get("Authorization"), "/far-away/") {
			return http.StatusBadRequest, "AuthorizationHeaderMalformed"
		}
		return 0, ""
	}
	b.mustOpen(t)
}

func TestTheServerNamesTheRegionInABodyAlone(t *testing.T) {
	b := newBucket(t)
	b.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Authorization"), "/garage/") {
			b.ServeHTTP(w, r)
			return
		}
		http.Error(w, "<Error><Code>AuthorizationHeaderMalformed</Code><Region>garage</Region></Error>", http.StatusBadRequest)
	}))
	defer b.Close()
	b.mustOpen(t)
}

func TestErrorsGetTheirClass(t *testing.T) {
	b := newBucket(t)
	s := b.mustOpen(t)
	for _, test := range []struct {
		status int
		code   string
		want   error
	}{
		{http.StatusBadRequest, "EntityTooLarge", sdk.ErrTooLarge},
		{http.StatusInsufficientStorage, "XMinioStorageFull", sdk.ErrFull},
		{http.StatusBadRequest, "ExpiredToken", sdk.ErrDenied},
		{http.StatusNotFound, "NoSuchKey", nil},
	} {
		b.change(func() { b.refuse = func(string, *http.Request) (int, string) { return test.status, test.code } })
		if err := s.Remove(t.Context(), sdk.Key{}); !errors.Is(err, test.want) {
			t.Errorf("%s gave %v, want %v", test.code, err, test.want)
		}
	}
}

func TestABusyServerIsAskedOnceMoreExceptInALookup(t *testing.T) {
	b := newBucket(t)
	s := b.mustOpen(t)
	b.change(func() {
		clear(b.requests)
		b.refuse = func(kind string, _ *http.Request) (int, string) {
			if kind == http.MethodPut && b.requests[kind] == 2 {
				return 0, ""
			}
			return http.StatusServiceUnavailable, "SlowDown"
		}
	})
	chunks := []sdk.Chunk{{Value: []byte("kv")}}
	if outcomes, err := s.Store(t.Context(), chunks); err != nil || outcomes[0] != sdk.Stored || b.objects[s.object(sdk.Key{})].value != "kv" {
		t.Errorf("got %v and %v, want the second attempt to succeed", outcomes, err)
	}
	if _, err := s.Store(t.Context(), chunks); err == nil || b.requests["PUT"] != 4 {
		t.Errorf("got %v after %v, want an error after two more", err, b.requests)
	}
	if _, err := s.Lookup(t.Context(), chunks); err == nil || b.requests["HEAD"] != 1 {
		t.Errorf("got %v after %v, want an error after one HEAD", err, b.requests)
	}
}

// limitedServer answers in 20 ms, and with SlowDown while more than limit requests are in flight.
type limitedServer struct {
	mu                               sync.Mutex
	limit, inFlight, served, refused int
}

func (s *limitedServer) Do(*http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight++
	over := s.inFlight > s.limit
	s.mu.Unlock()
	time.Sleep(20 * time.Millisecond)
	s.mu.Lock()
	s.inFlight--
	if over {
		s.refused++
		return &http.Response{StatusCode: http.StatusServiceUnavailable}, nil
	}
	s.served++
	return &http.Response{StatusCode: http.StatusOK}, nil
}

func TestSlowDownMeansFewerRequestsUntilItIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, unthrottled = 64, 64 * 500
		server := &limitedServer{}
		client := newThrottle(server, callers)
		tenSeconds := func(limit int) (served, refused int) {
			server.limit, server.served, server.refused = limit, 0, 0
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			var all sync.WaitGroup
			for range callers {
				all.Go(func() {
					for ctx.Err() == nil {
						_, _ = client.Do(new(http.Request).WithContext(ctx)) //nolint:bodyclose // It has none.
					}
				})
			}
			all.Wait()
			return server.served, server.refused
		}
		if served, refused := tenSeconds(16); served < 16*500/3 || refused > served/4 {
			t.Errorf("a server with room for a quarter served %d and refused %d", served, refused)
		}
		if _, refused := tenSeconds(0); refused > 2*callers {
			t.Errorf("a server with no room got %d requests", refused)
		}
		if served, _ := tenSeconds(callers); served < unthrottled*8/10 {
			t.Errorf("a server that had recovered got only %d requests", served)
		}
	})
}

func TestDroppingATenant(t *testing.T) {
	b := newBucket(t)
	s := b.mustOpen(t)
	var chunks []sdk.Chunk
	for i, tenant := range []sdk.Tenant{{1}, {2}, {}} {
		chunks = append(chunks, sdk.Chunk{Key: sdk.Key{byte(i)}, Tenant: tenant, Value: []byte("kv")})
		if _, err := s.Store(t.Context(), chunks[i:]); err != nil {
			t.Fatal(err)
		}
	}
	// An erasure outlasts a busy moment.
	busy := 5
	b.change(func() {
		b.refuse = func(string, *http.Request) (int, string) {
			if busy--; busy >= 0 {
				return http.StatusServiceUnavailable, "SlowDown"
			}
			return 0, ""
		}
	})
	if err := s.DropTenant(t.Context(), sdk.Tenant{1}); err != nil {
		t.Fatal(err)
	}

	released := sdk.Chunk{Key: sdk.Key{9}}
	b.change(func() { b.objects[s.object(released.Key)] = object{value: "kv"} })
	if err := s.DropTenant(t.Context(), sdk.Tenant{2}); !errors.Is(err, sdk.ErrDenied) || !strings.Contains(err.Error(), "1 objects") {
		t.Errorf("beside an object without a label: got %v", err)
	}
	outcomes, err := s.Lookup(t.Context(), append(chunks, released))
	if want := []sdk.Outcome{sdk.Miss, sdk.Miss, sdk.Hit, sdk.Hit}; err != nil || !slices.Equal(outcomes, want) {
		t.Errorf("got %v and %v, want %v", outcomes, err, want)
	}
}

func TestAnErasureFailsIfTheListingIsCutShort(t *testing.T) {
	b := newBucket(t)
	s := b.mustOpen(t)
	b.change(func() { b.cutsListings = true })
	if err := s.Reset(t.Context()); !errors.Is(err, errCutShort) {
		t.Errorf("got %v", err)
	}
}

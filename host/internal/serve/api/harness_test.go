package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// gated is the synthetic engine, taking a step only when the test allows one.
type gated struct {
	*synthetic.Served
	// steps gives each step its error. Closing it lets all run.
	steps chan error
}

func (g gated) Run(ctx context.Context, step *kv.Step, sampling []engine.Sampling) ([]engine.Sample, error) {
	select {
	case err := <-g.steps:
		if err != nil {
			return nil, err
		}
		return g.Served.Run(ctx, step, sampling)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// harness is a server without a connector, on a real socket.
type harness struct {
	*Server
	t        *testing.T
	url, key string
	steps    chan error
	stop     context.CancelFunc
	wait     func() error
}

func startGated(t *testing.T, change func(*config.Config)) *harness {
	t.Parallel()
	c := config.Default()
	c.Connector = config.Connector{Spec: sdk.Spec{Name: config.None}}
	if change != nil {
		change(&c)
	}
	layout := kv.NewLayout(c)
	memory := layout.NewMemory()
	ctx, stop := context.WithCancel(t.Context())
	h := &harness{t: t, key: c.Server.APIKey, steps: make(chan error), stop: stop}
	listener, err := Listen(ctx, "127.0.0.1:0")
	if err == nil {
		h.Server, err = New(ctx, Options{Options: enginecore.Options{
			Config: c, Layout: layout, Memory: memory, Target: connector.Target{Env: sdk.Env{Logger: hclog.NewNullLogger()}},
			Engine: gated{&synthetic.Served{Engine: synthetic.New(c.Model, layout, memory)}, h.steps}, Tokenizer: synthetic.Tokenizer{},
		}})
	}
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- h.Serve(ctx, listener) }()
	h.url, h.wait = "http://"+listener.Addr().String(), sync.OnceValue(func() error { return <-ended })
	t.Cleanup(func() {
		if err := h.wait(); err != nil {
			t.Errorf("Serve returned %v", err)
		}
	})
	return h
}

func start(t *testing.T, change func(*config.Config)) *harness {
	h := startGated(t, change)
	close(h.steps)
	return h
}

var web = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}

// response has status 0 if the request itself failed.
type response struct {
	answer
	errorBody
	status int
	body   string
}

func (r response) text() string { return *r.Choices[0].Text }

func (h *harness) do(ctx context.Context, method, path string, body io.Reader) (r response) {
	request, _ := http.NewRequestWithContext(ctx, method, h.url+path, body)
	request.Header.Set("Authorization", "Bearer "+h.key)
	reply, err := web.Do(request)
	if err != nil {
		return response{body: err.Error()}
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	_ = json.Unmarshal(text, &r) // A stream is not one value.
	r.status, r.body = reply.StatusCode, string(text)
	return r
}

func (h *harness) get(path string) response { return h.do(h.t.Context(), http.MethodGet, path, nil) }

func (h *harness) post(path, body string) response { return <-h.begin(h.t.Context(), path, body) }

func (h *harness) begin(ctx context.Context, path, body string) <-chan response {
	ended := make(chan response, 1)
	go func() { ended <- h.do(ctx, http.MethodPost, path, strings.NewReader(body)) }()
	return ended
}

func (h *harness) expect(r response, status int, text string) response {
	h.t.Helper()
	if r.status != status || !strings.Contains(r.body, text) || status >= http.StatusBadRequest && r.Error == nil {
		h.t.Fatalf("got %d %s\nwant %d and %s", r.status, r.body, status, text)
	}
	return r
}

func (h *harness) complete(body string) response {
	h.t.Helper()
	return h.expect(h.post(textPath, body), http.StatusOK, "")
}

// until waits for a condition, allowing steps meanwhile if stepping is set.
func (h *harness) until(what string, stepping bool, condition func(enginecore.Status) bool) {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(h.core.Status()); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("waited in vain until %s: %+v", what, h.core.Status())
		}
		if stepping {
			select {
			case h.steps <- nil:
			default:
			}
		}
	}
}

func running(n int) func(enginecore.Status) bool {
	return func(s enginecore.Status) bool { return s.Running == n }
}

const (
	textPath = "/v1/completions"
	chatPath = "/v1/chat/completions"
)

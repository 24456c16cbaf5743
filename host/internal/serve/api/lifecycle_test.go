package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// long outlasts the steps that until allows in its minute.
const long = `{"prompt": "a", "ignore_eos": true, "max_tokens": 6100}`

func TestQueuedClientsGiveUpAndTheOthersFinish(t *testing.T) {
	h := startGated(t, func(c *config.Config) { c.Scheduler.MaxNumSeqs, c.Server.MaxQueued = 4, 4 })
	var patient []<-chan response
	for range 5 {
		patient = append(patient, h.begin(t.Context(), textPath, long))
	}
	h.until("five have arrived", true, func(s enginecore.Status) bool { return s.Running == 4 && s.Waiting == 1 })
	ctx, giveUp := context.WithCancel(t.Context())
	for i := range 3 {
		h.begin(ctx, textPath, fmt.Sprintf(`{"prompt": "b", "stream": %v}`, i == 0))
	}
	h.until("four are queued", true, func(s enginecore.Status) bool { return s.Waiting == 4 })
	h.expect(h.post(textPath, long), http.StatusTooManyRequests, "server.max_queued")

	giveUp()
	h.until("three are aborted", true, func(s enginecore.Status) bool { return s.Requests.Aborted == 3 && s.Running == 4 && s.Waiting == 1 })
	h.expect(h.get("/health"), http.StatusOK, "")
	close(h.steps)
	for _, ended := range patient {
		h.expect(<-ended, http.StatusOK, `"completion_tokens":6100`)
	}
	h.expect(h.get("/status"), http.StatusOK, `"held_blocks":0`)
	h.expect(h.get("/status"), http.StatusOK, `"prompt_tokens":5`)
}

func TestADisconnectAbortsARunningRequest(t *testing.T) {
	h := startGated(t, nil)
	ctx, leave := context.WithCancel(t.Context())
	h.begin(ctx, textPath, long)
	h.begin(ctx, textPath, strings.Replace(long, "{", `{"stream": true, `, 1))
	h.until("both have output", true, func(s enginecore.Status) bool { return s.Running == 2 && s.Requests.OutputTokens > s.Requests.Steps })
	// As in vLLM, a first token counts when it comes.
	h.expect(h.get("/metrics"), http.StatusOK, `vllm:time_to_first_token_seconds_count{engine="0",model_name="`+config.Default().Model.Name+`"} 2`)
	leave()
	h.until("both are aborted", true, func(s enginecore.Status) bool { return s.Requests.Aborted == 2 && s.HeldBlocks == 0 })
}

func TestHealthFailsWhileWorkIsStuck(t *testing.T) {
	const timeout = 20 * time.Millisecond
	h := startGated(t, func(c *config.Config) { c.Server.StallTimeout = timeout })
	stallAndRecover := func() {
		ended := h.begin(t.Context(), textPath, `{"prompt": "a", "max_tokens": 1}`)
		h.until("the step is overdue", false, func(s enginecore.Status) bool { return s.Stalled > timeout })
		h.expect(h.get("/health"), http.StatusServiceUnavailable, "none has advanced")
		h.expect(h.get("/status"), http.StatusOK, `"healthy":false`)
		h.expect(h.get("/metrics"), http.StatusOK, "kvhost_stalled_seconds")
		h.steps <- nil
		h.expect(<-ended, http.StatusOK, "")
		time.Sleep(2 * timeout) // Having nothing to do is no stall.
		h.expect(h.get("/health"), http.StatusOK, "")
	}
	stallAndRecover()
	stallAndRecover()
}

func TestAResetChangesNoRunningOutput(t *testing.T) {
	h := startGated(t, nil)
	ended := h.begin(t.Context(), textPath, long)
	h.until("it has filled a block", true, func(s enginecore.Status) bool { return s.Requests.OutputTokens > 20 })
	reset := h.begin(t.Context(), "/reset_prefix_cache", "")
	h.until("the reset is done", true, func(enginecore.Status) bool { return len(reset) > 0 })
	h.expect(<-reset, http.StatusOK, `"success":true`)
	close(h.steps)
	if h.expect(<-ended, http.StatusOK, "").text() != h.complete(long).text() {
		t.Error("the output changed")
	}
}

func TestStoppingLetsRequestsFinish(t *testing.T) {
	h := startGated(t, func(c *config.Config) { c.Server.DrainTimeout = time.Minute })
	ended := h.begin(t.Context(), textPath, long)
	h.until("it runs", false, running(1))
	h.stop()
	h.until("new clients are turned away", false, func(enginecore.Status) bool { return h.get("/health").status == 0 })
	close(h.steps)
	h.expect(<-ended, http.StatusOK, `"completion_tokens":6100`)
}

// Such a connection would be reset with its request unread.
func TestNoConnectionIsSetUpJustBeforeTheListenerCloses(t *testing.T) {
	t.Parallel()
	listener, err := Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ignoreNewClients(listener)
	if conn, err := net.DialTimeout("tcp", listener.Addr().String(), 200*time.Millisecond); err == nil {
		_ = conn.Close()
		t.Error("a new client connected")
	}
}

func TestTheDrainHasADeadline(t *testing.T) {
	h := startGated(t, func(c *config.Config) { c.Server.DrainTimeout = time.Millisecond })
	stream := h.begin(t.Context(), textPath, strings.Replace(long, "{", `{"stream": true, `, 1))
	h.until("it has output", true, func(s enginecore.Status) bool { return s.Requests.OutputTokens > 0 })
	whole := h.begin(t.Context(), textPath, long)
	h.until("both run", true, running(2))
	h.stop()
	h.expect(<-whole, http.StatusServiceUnavailable, "server_stopping")
	if r := <-stream; !strings.Contains(r.body, "server_stopping") {
		t.Errorf("the stream ended without an error: %s", r.body)
	}
}

var errDied = errors.New("died")

func TestLostStepsChangeNoOutput(t *testing.T) {
	h := startGated(t, nil)
	ended := h.begin(t.Context(), textPath, long)
	// Recomputing is no progress, so it takes two steps to be forgiven.
	for range 5 {
		for _, outcome := range []error{errDied, nil, nil, errDied, nil, nil} {
			h.steps <- outcome
		}
	}
	close(h.steps)
	if h.expect(<-ended, http.StatusOK, "").text() != h.complete(long).text() {
		t.Error("the output changed")
	}
}

func TestARequestThatKillsTheEngineFailsAlone(t *testing.T) {
	h := startGated(t, nil)
	innocent := h.begin(t.Context(), textPath, long)
	h.until("one runs", false, running(1))
	fatal := h.begin(t.Context(), textPath, long)
	h.until("both run", true, running(2))
	for range 3 {
		h.steps <- errDied
	}
	h.expect(<-fatal, http.StatusInternalServerError, "engine_failed")
	close(h.steps)
	h.expect(<-innocent, http.StatusOK, "")
}

func TestAnEngineThatIsDownLeavesNoRequestHanging(t *testing.T) {
	h := startGated(t, func(c *config.Config) { c.Scheduler.MaxNumSeqs = 1 })
	first, queued := h.begin(t.Context(), textPath, long), h.begin(t.Context(), textPath, long)
	h.until("one runs and one waits", true, func(s enginecore.Status) bool { return s.Running == 1 && s.Waiting == 1 })
	h.steps <- engine.ErrDown
	h.expect(<-first, http.StatusServiceUnavailable, "engine_down")
	h.expect(<-queued, http.StatusServiceUnavailable, "engine_down")
}

package api

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// pipeWriter is a connection without buffers.
type pipeWriter struct{ net.Conn }

func (pipeWriter) Header() http.Header { return http.Header{} }
func (pipeWriter) WriteHeader(int)     {}

func TestOnlyAStalledClientLosesItsAnswerToANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		budget := &answerBudget{limit: limit}
		// ask returns what a client would read: the answer, or the code of a refusal.
		ask := func(size int) io.Reader {
			server, client := net.Pipe()
			go func() {
				defer server.Close()
				write := func(to io.Writer) { _, _ = to.Write(make([]byte, size)) }
				if err := budget.send(pipeWriter{server}, &body{budget: newBodyBudget(limit)}, size, write); err != nil {
					_, _ = io.WriteString(server, asAPIError(err).Code)
				}
			}()
			synctest.Wait()
			return client
		}
		expect := func(who string, client io.Reader, want int) {
			t.Helper()
			if got, _ := io.ReadAll(client); len(got) != want {
				t.Errorf("%s got %d bytes, %.20q, want %d", who, len(got), got, want)
			}
		}

		slow, stalled := ask(2*limit), ask(2*limit)
		expect("a large answer beside two that are new", ask(limit), len("answers_full"))
		expect("a small answer", ask(100), 100)

		time.Sleep(2 * stalledAfter)
		_, _ = io.CopyN(io.Discard, slow, smallAnswer)
		synctest.Wait()
		expect("a large answer beside a stalled one", ask(limit), limit)
		expect("the stalled client", stalled, 0)
		expect("the slow client", slow, 2*limit-smallAnswer)
		if budget.used != 0 || len(budget.unread) != 0 {
			t.Errorf("%d bytes of %d answers are still counted", budget.used, len(budget.unread))
		}
	})
}

func TestTokensThatTakeManyWritesAreWhole(t *testing.T) {
	h := start(t, nil)
	prompt := strings.Repeat("a long prompt ", smallAnswer)
	var got struct {
		Count  int
		Tokens []byte
	}
	err := json.Unmarshal([]byte(h.expect(h.post("/tokenize", `{"prompt": "`+prompt+`"}`), http.StatusOK, "").body), &got)
	if err != nil || got.Count != len(prompt) || string(got.Tokens) != prompt {
		t.Errorf("got %d tokens and a count of %d, want %d: %v", len(got.Tokens), got.Count, len(prompt), err)
	}
}

func TestTheLargestReplyGoesWhenNoneIsStalled(t *testing.T) {
	h := start(t, nil)
	h.replies.mu.Lock()
	h.replies.limit = 100_000
	h.replies.mu.Unlock()
	const request = `{"prompt": "a", "ignore_eos": true, "max_tokens": 2000`
	h.expect(h.post(textPath, request+`, "logprobs": 20}`), http.StatusTooManyRequests, "answers_full")
	h.complete(request + `}`)
}

func TestAReplyThatGrowsCutsOffAStalledOneFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		budget := &answerBudget{limit: limit}
		server, client := net.Pipe()
		defer client.Close()
		stalledCtx, stalled := budget.begin(t.Context(), pipeWriter{server})
		stalled.grow(limit / 4)
		written := make(chan error)
		go func() {
			_, err := stalled.Write([]byte("unread"))
			written <- err
		}()
		time.Sleep(2 * stalledAfter)

		ctx, growing := budget.begin(t.Context(), pipeWriter{})
		growing.grow(limit)
		if err := <-written; err == nil || stalledCtx.Err() == nil || ctx.Err() != nil {
			t.Errorf("the stalled write gave %v, and the other reply's context %v", err, ctx.Err())
		}
		stalled.grow(1)
		stalled.release()
		growing.release()
		if budget.used != 0 || len(budget.unread) != 0 {
			t.Errorf("%d bytes of %d answers are still counted", budget.used, len(budget.unread))
		}
	})
}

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

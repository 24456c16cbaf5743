package api

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// smallAnswer is the most that is not counted, and is written at once.
const smallAnswer = 32 << 10

// answerBudget bounds the memory of the answers of /tokenize and /detokenize that their
// clients have yet to read. Those cost no work of the engine, so nothing else slows them.
//
// When there is no room, stalled clients are cut off. If that is not enough, the new answer
// is refused. So nobody waits for another's client, and one that reads gets its whole answer.
type answerBudget struct {
	limit int

	mu     sync.Mutex
	used   int
	unread []*unreadAnswer
}

// unreadAnswer is the writer of one answer.
type unreadAnswer struct {
	budget *answerBudget
	w      http.ResponseWriter
	charge int
	// heard is when its client last took a piece. The budget's lock guards it.
	heard time.Time
}

// send releases a request's body, and has write give the answer, which holds so many bytes meanwhile.
func (ab *answerBudget) send(w http.ResponseWriter, b *body, held int, write func(io.Writer)) error {
	// With at most half of the limit for each, one client alone never keeps another out.
	a := &unreadAnswer{budget: ab, w: w, charge: min(held, ab.limit/2), heard: time.Now()}
	a.setDeadline(time.Now().Add(clientTimeout))
	if held > smallAnswer {
		if !ab.admit(a) {
			return refuse(http.StatusTooManyRequests, "answers_full",
				"the server holds its limit of %v of answers that are being read; try again later", sdk.Size(ab.limit))
		}
		defer ab.release(a)
	}
	b.release()
	w.Header().Set("Content-Type", "application/json")
	write(a)
	return nil
}

func (a *unreadAnswer) Write(text []byte) (written int, err error) {
	for piece := range slices.Chunk(text, smallAnswer) {
		n, err := a.w.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		a.budget.mu.Lock()
		a.heard = time.Now()
		a.budget.mu.Unlock()
	}
	return written, nil
}

func (a *unreadAnswer) setDeadline(deadline time.Time) {
	_ = http.NewResponseController(a.w).SetWriteDeadline(deadline)
}

// admit makes room for an answer, and reports whether it could.
func (ab *answerBudget) admit(a *unreadAnswer) bool {
	ab.mu.Lock()
	defer ab.mu.Unlock()
	for ab.used+a.charge > ab.limit {
		oldest := slices.IndexFunc(ab.unread, func(other *unreadAnswer) bool { return time.Since(other.heard) > stalledAfter })
		if oldest < 0 {
			return false
		}
		ab.unread[oldest].setDeadline(time.Now())
		ab.remove(oldest)
	}
	ab.used += a.charge
	ab.unread = append(ab.unread, a)
	return true
}

func (ab *answerBudget) release(a *unreadAnswer) {
	ab.mu.Lock()
	defer ab.mu.Unlock()
	if i := slices.Index(ab.unread, a); i >= 0 {
		ab.remove(i)
	}
}

func (ab *answerBudget) remove(i int) {
	ab.used -= ab.unread[i].charge
	ab.unread = slices.Delete(ab.unread, i, i+1)
}

package api

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// smallAnswer is the most that is not counted, and is written at once.
const smallAnswer = 32 << 10

// answerBudget bounds the memory of answers that their clients have yet to read.
//
// When there is no room, stalled clients are cut off. If that is not enough, an answer whose
// size is known is refused, and among those that grow the largest goes. So nobody waits for
// another's client.
type answerBudget struct {
	limit int

	mu     sync.Mutex
	used   int
	unread []*unreadAnswer
}

// unreadAnswer is the writer of one answer.
type unreadAnswer struct {
	http.ResponseWriter
	budget *answerBudget
	// cancel ends the work on an answer that grows.
	cancel context.CancelCauseFunc

	// The budget's lock guards these. blocked is when the write under way began, if there is one.
	charge        int
	blocked       time.Time
	begun, closed bool
}

func (ab *answerBudget) full() error {
	return refuse(http.StatusTooManyRequests, "answers_full",
		"the server holds its limit of %v of answers that have not been read; try again later, or ask for less", sdk.Size(ab.limit))
}

// send releases a request's body, and has write give the answer, which holds so many bytes meanwhile.
func (ab *answerBudget) send(w http.ResponseWriter, b *body, held int, write func(io.Writer)) error {
	a := &unreadAnswer{ResponseWriter: w, budget: ab, cancel: func(error) {}}
	defer a.release()
	// With at most half of the limit for each, one client alone never keeps another out.
	if held > smallAnswer && !ab.admit(a, min(held, ab.limit/2)) {
		return ab.full()
	}
	b.release()
	w.Header().Set("Content-Type", "application/json")
	write(a)
	return nil
}

// admit makes room for an answer, and reports whether it could.
func (ab *answerBudget) admit(a *unreadAnswer, charge int) bool {
	ab.mu.Lock()
	defer ab.mu.Unlock()
	for ab.used+charge > ab.limit {
		if !ab.cutOffStalled() {
			return false
		}
	}
	a.charge = charge
	ab.used += charge
	ab.unread = append(ab.unread, a)
	return true
}

// begin returns the writer of an answer that grows, and a context that ends if it is cut off.
// The caller must release it.
func (ab *answerBudget) begin(ctx context.Context, w http.ResponseWriter) (context.Context, *unreadAnswer) {
	a := &unreadAnswer{ResponseWriter: w, budget: ab}
	ctx, a.cancel = context.WithCancelCause(ctx)
	ab.admit(a, 0)
	return ctx, a
}

// grow counts bytes more, or fewer. Any goroutine may call it.
func (a *unreadAnswer) grow(bytes int) {
	ab := a.budget
	ab.mu.Lock()
	defer ab.mu.Unlock()
	if a.closed {
		return
	}
	a.charge += bytes
	ab.used += bytes
	for ab.used > ab.limit {
		if !ab.cutOffStalled() {
			slices.MaxFunc(ab.unread, func(a, b *unreadAnswer) int { return cmp.Compare(a.charge, b.charge) }).cutOff()
		}
	}
}

func (ab *answerBudget) cutOffStalled() (found bool) {
	oldest := slices.IndexFunc(ab.unread, func(a *unreadAnswer) bool {
		return a.charge > smallAnswer && !a.blocked.IsZero() && time.Since(a.blocked) > stalledAfter
	})
	if oldest >= 0 {
		ab.unread[oldest].cutOff()
	}
	return oldest >= 0
}

// cutOff leaves the connection of an answer that has not begun, so that it can be told why.
func (a *unreadAnswer) cutOff() {
	if a.begun {
		a.setDeadline(time.Now())
	}
	a.close(a.budget.full())
}

func (a *unreadAnswer) release() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.close(nil)
}

func (a *unreadAnswer) close(why error) {
	ab := a.budget
	a.cancel(why)
	ab.used -= a.charge
	ab.unread = slices.DeleteFunc(ab.unread, func(other *unreadAnswer) bool { return other == a })
	a.charge, a.closed = 0, true
}

func (a *unreadAnswer) Write(text []byte) (written int, err error) {
	for piece := range slices.Chunk(text, smallAnswer) {
		a.awaitClient(func() { _, err = a.ResponseWriter.Write(piece) })
		if err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

func (a *unreadAnswer) flush() {
	a.awaitClient(func() { _ = http.NewResponseController(a.ResponseWriter).Flush() })
}

// awaitClient gives the client a fresh deadline for a write, unless it has been cut off.
func (a *unreadAnswer) awaitClient(write func()) {
	a.budget.mu.Lock()
	a.begun, a.blocked = true, time.Now()
	if a.closed {
		a.setDeadline(a.blocked)
	} else {
		a.setDeadline(a.blocked.Add(clientTimeout))
	}
	a.budget.mu.Unlock()
	write()
	a.budget.mu.Lock()
	a.blocked = time.Time{}
	a.budget.mu.Unlock()
}

func (a *unreadAnswer) setDeadline(deadline time.Time) {
	_ = http.NewResponseController(a.ResponseWriter).SetWriteDeadline(deadline)
}

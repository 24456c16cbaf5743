package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

const (
	// leastBodyBudget is for all bodies together. It grows to hold two of server.max_body.
	leastBodyBudget = 64 << 20
	// Parsing takes up to 50 times a body's size. So large bodies are parsed one at a time,
	// and beside them only so many bytes of medium ones. Small ones never wait.
	mediumBody, largeBody = 32 << 10, 1 << 20
	mediumBytesAtOnce     = 2 << 20
	// A body is read in pieces that double, so one that has sent little holds little.
	firstPiece, lastPiece = 1 << 10, 32 << 10
	// stalledAfter is the silence after which an upload, or an answer, is the first to lose its room.
	stalledAfter = time.Second
)

// bodyBudget bounds the memory of the bodies that are being received or parsed.
//
// A body is charged for the bytes that have come, not for those that it announces. When
// there is no room, one body is dropped and its request refused: a stalled one if there
// is any, and otherwise the largest. So neither can keep an ordinary request out.
type bodyBudget struct {
	maxBody, limit int
	// A body holds one of these while it is parsed, unless it is small.
	largeTurn, mediumTurns *semaphore.Weighted
	uploading              atomic.Int64

	mu   sync.Mutex
	used int
	// droppable has the bodies that are not being parsed yet.
	droppable map[*body]struct{}
}

// body is one request's. Its budget's lock guards the first group of fields.
type body struct {
	budget *bodyBudget
	pieces [][]byte
	held   int
	// heard is when its client last sent anything; zero once it has sent all.
	heard   time.Time
	dropped bool

	arrived time.Time
	data    []byte
	// What it holds of largeTurn, and of mediumTurns.
	hasLargeTurn bool
	mediumTurn   int64
}

func newBodyBudget(maxBody sdk.Size) *bodyBudget {
	return &bodyBudget{
		maxBody: int(maxBody), limit: max(leastBodyBudget, 2*int(maxBody)),
		largeTurn: semaphore.NewWeighted(1), mediumTurns: semaphore.NewWeighted(mediumBytesAtOnce),
		droppable: map[*body]struct{}{},
	}
}

// receive reads a request's body, unless cutOff ends first. The caller must release it.
func (bb *bodyBudget) receive(cutOff context.Context, w http.ResponseWriter, r *http.Request) (*body, error) {
	if r.ContentLength > int64(bb.maxBody) {
		return nil, bb.tooLarge()
	}
	b := &body{budget: bb, arrived: time.Now(), heard: time.Now()}
	bb.mu.Lock()
	bb.droppable[b] = struct{}{}
	bb.mu.Unlock()

	interrupt := context.AfterFunc(cutOff, func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) })
	bb.uploading.Add(1)
	size, err := b.read(http.MaxBytesReader(w, r.Body, int64(bb.maxBody)))
	bb.uploading.Add(-1)
	interrupt()
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		err = bb.tooLarge()
	case err != nil && cutOff.Err() != nil:
		err = enginecore.ErrStopped
	case err != nil:
		err = refuse(http.StatusBadRequest, "invalid_json", "the body could not be read: %v", err)
	default:
		err = b.assemble(r.Context(), size)
	}
	if err != nil {
		b.release()
		return nil, err
	}
	return b, nil
}

func (bb *bodyBudget) tooLarge() error {
	return refuse(http.StatusRequestEntityTooLarge, "body_too_large", "the body is larger than server.max_body, %v", sdk.Size(bb.maxBody))
}

// read goes on to the end of a body that was dropped: many clients see no answer until
// they have sent all.
func (b *body) read(from io.Reader) (size int, err error) {
	piece := make([]byte, 0, firstPiece)
	for err == nil {
		var n int
		n, err = from.Read(piece[len(piece):cap(piece)])
		piece = piece[:len(piece)+n]
		size += n
		switch {
		case err == nil && len(piece) < cap(piece):
			b.add(nil, time.Now())
		case err != nil:
			b.add(piece, time.Time{})
		case b.add(piece, time.Now()):
			piece = make([]byte, 0, min(2*cap(piece), lastPiece))
		default:
			piece = piece[:0]
		}
	}
	if errors.Is(err, io.EOF) {
		return size, nil
	}
	return size, err
}

// add keeps a piece and makes room for it. It reports whether the body is still wanted.
func (b *body) add(piece []byte, heard time.Time) bool {
	bb := b.budget
	bb.mu.Lock()
	defer bb.mu.Unlock()
	b.heard = heard
	if b.dropped || len(piece) == 0 {
		return !b.dropped
	}
	b.pieces = append(b.pieces, piece)
	b.held += len(piece)
	bb.used += len(piece)
	for bb.used > bb.limit && !b.dropped {
		bb.victim().drop()
	}
	return !b.dropped
}

func (bb *bodyBudget) victim() *body {
	now := time.Now()
	rank := func(b *body) int {
		if b.held > 0 && !b.heard.IsZero() && now.Sub(b.heard) > stalledAfter {
			return bb.limit + b.held
		}
		return b.held
	}
	var worst *body
	for b := range bb.droppable {
		if worst == nil || rank(b) > rank(worst) {
			worst = b
		}
	}
	return worst
}

func (b *body) drop() {
	b.budget.used -= b.held
	delete(b.budget.droppable, b)
	b.held = 0
	b.pieces = nil
	b.dropped = true
}

// assemble waits for the body's turn to be parsed, and then fills in its data.
func (b *body) assemble(ctx context.Context, size int) error {
	bb := b.budget
	if wanted := b.add(nil, time.Time{}); wanted {
		if err := b.awaitTurn(ctx, size); err != nil {
			return err
		}
	}
	bb.mu.Lock()
	pieces, dropped := b.pieces, b.dropped
	b.pieces = nil
	delete(bb.droppable, b)
	bb.mu.Unlock()
	if dropped {
		return refuse(http.StatusTooManyRequests, "bodies_full",
			"the server holds its limit of %v of request bodies, and this one was the largest or had stalled; try again later", sdk.Size(bb.limit))
	}
	b.data = bytes.Join(pieces, nil)
	return nil
}

func (b *body) awaitTurn(ctx context.Context, size int) error {
	switch {
	case size > largeBody:
		if err := b.budget.largeTurn.Acquire(ctx, 1); err != nil {
			return err
		}
		b.hasLargeTurn = true
	case size > mediumBody:
		if err := b.budget.mediumTurns.Acquire(ctx, int64(size)); err != nil {
			return err
		}
		b.mediumTurn = int64(size)
	}
	return nil
}

// release gives back the body's room and its turn. It may be called again. It must come before
// the answer is written, or a client that does not read would hold up others.
func (b *body) release() {
	b.data = nil
	if b.mediumTurn > 0 {
		b.budget.mediumTurns.Release(b.mediumTurn)
		b.mediumTurn = 0
	}
	if b.hasLargeTurn {
		b.hasLargeTurn = false
		go func() {
			runtime.GC() // Or the next would be parsed on top of this one's garbage.
			b.budget.largeTurn.Release(1)
		}()
	}
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	b.drop()
}

// usage returns how many bodies are still arriving, and the bytes of all.
func (bb *bodyBudget) usage() (uploading, bytes int) {
	bb.mu.Lock()
	defer bb.mu.Unlock()
	return int(bb.uploading.Load()), bb.used
}

// readBody is for a route whose body is parsed at once.
func (s *Server) readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	b, err := s.bodies.receive(s.cutOff, w, r)
	if err != nil {
		return nil, err
	}
	defer b.release()
	return b.data, nil
}

package control

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// mostUnsent is how many requests may wait for a recording's reader.
const mostUnsent = 1 << 14

// recordings hands each request to whoever is recording. No request waits for them.
type recordings struct {
	mu     sync.Mutex
	queues map[chan Request]bool
}

func (r *recordings) open() chan Request {
	queue := make(chan Request, mostUnsent)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.queues == nil {
		r.queues = map[chan Request]bool{}
	}
	r.queues[queue] = true
	return queue
}

func (r *recordings) close(queue chan Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.queues, queue)
}

// add ends a recording that is too far behind, since one with holes would mislead.
func (r *recordings) add(request Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for queue := range r.queues {
		select {
		case queue <- request:
		default:
			delete(r.queues, queue)
			close(queue)
		}
	}
}

// serveRecord sends a line for each request that ends, until the caller or the host does.
func (h *Host) serveRecord(w http.ResponseWriter, r *http.Request) error {
	queue := h.recordings.open()
	defer h.recordings.close(queue)
	ids := trace.NewIDs()
	stream := http.NewResponseController(w)
	_ = stream.SetReadDeadline(time.Time{})
	w.Header().Set("Content-Type", "application/jsonl")
	lines := json.NewEncoder(w)
	for stream.Flush() == nil {
		select {
		case request, open := <-queue:
			if !open {
				return nil
			}
			_ = lines.Encode(lineOf(request, ids)) // The next flush fails too.
		case <-r.Context().Done():
			return nil
		case <-h.running.Done():
			for range len(queue) {
				_ = lines.Encode(lineOf(<-queue, ids))
			}
			return nil
		}
	}
	return nil
}

func lineOf(r Request, ids trace.IDs) trace.Line {
	line := trace.Line{Timestamp: r.Arrived.UnixMilli(), InputLength: int(r.PromptTokens), OutputLength: int(r.OutputTokens), BlockSize: int(r.ChunkTokens)}
	for start := sdk.Tokens(0); start < r.PromptTokens; start += r.ChunkTokens {
		var key sdk.Key
		if i := len(line.HashIDs); i < len(r.Keys) {
			key = r.Keys[i]
		} else {
			_, _ = rand.Read(key[:]) // What does not fill a chunk has no key, and is like nothing else.
		}
		line.HashIDs = append(line.HashIDs, ids.Of(key))
	}
	return line
}

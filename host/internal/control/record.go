package control

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"hash"
	"net/http"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

const (
	// mostUnsent is how many requests may wait for a recording's reader.
	mostUnsent = 1 << 14
	// idBits is all that survives a tool that reads JSON's numbers as floats.
	idBits = 53
)

// traceLine is one request in Mooncake's format.
type traceLine struct {
	Timestamp    int64      `json:"timestamp"`
	InputLength  sdk.Tokens `json:"input_length"`
	OutputLength sdk.Tokens `json:"output_length"`
	BlockSize    sdk.Tokens `json:"block_size"`
	HashIDs      []uint64   `json:"hash_ids"`
	// Measured is on a recording's last line.
	Measured *Measured `json:"measured,omitempty"`
}

// Measured is what `kvhost plan` would otherwise have to guess. It lacks what is not known.
type Measured struct {
	Engine          string     `json:"engine,omitempty"`
	Model           string     `json:"model,omitempty"`
	PrefillRate     float64    `json:"prefill_tokens_per_second,omitempty"`
	Step            float64    `json:"step_seconds,omitempty"`
	LinkBandwidth   int64      `json:"link_bytes_per_second,omitempty"`
	LinkLatency     float64    `json:"link_latency_seconds,omitempty"`
	KVBytesPerToken int        `json:"kv_bytes_per_token,omitempty"`
	ChunkTokens     sdk.Tokens `json:"chunk_tokens,omitempty"`
	LocalTokens     sdk.Tokens `json:"local_tokens,omitempty"`
}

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
	// Ids are hashes under a key that is never written down, so that nobody can test a
	// guess at a prompt against them.
	mac := hmac.New(sha256.New, []byte(rand.Text()))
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
			_ = lines.Encode(lineOf(request, mac)) // The next flush fails too.
		case <-r.Context().Done():
			return nil
		case <-h.running.Done():
			for range len(queue) {
				_ = lines.Encode(lineOf(<-queue, mac))
			}
			return nil
		}
	}
	return nil
}

func lineOf(r Request, mac hash.Hash) traceLine {
	line := traceLine{Timestamp: r.Arrived.UnixMilli(), InputLength: r.PromptTokens, OutputLength: r.OutputTokens, BlockSize: r.ChunkTokens}
	for start := sdk.Tokens(0); start < r.PromptTokens; start += r.ChunkTokens {
		var key sdk.Key
		if i := len(line.HashIDs); i < len(r.Keys) {
			key = r.Keys[i]
		} else {
			_, _ = rand.Read(key[:]) // What does not fill a chunk has no key, and is like nothing else.
		}
		mac.Reset()
		mac.Write(key[:])
		line.HashIDs = append(line.HashIDs, binary.LittleEndian.Uint64(mac.Sum(nil))>>(64-idBits))
	}
	return line
}

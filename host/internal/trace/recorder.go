package trace

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Recorder writes a server's traffic as a trace. Ids are hashes under a key that is
// never written down, so that nobody can test a guess at a prompt against them.
//
// Lines are in the order of arrival, so each waits until those before it have ended.
// No request ever waits for the file.
type Recorder struct {
	key     []byte
	logger  hclog.Logger
	written chan struct{}

	mu sync.Mutex
	// queue is nil once the recorder is closed.
	queue   chan *recording
	dropped int
}

type recording struct {
	Timestamp    int64    `json:"timestamp"`
	InputLength  int      `json:"input_length"`
	OutputLength int      `json:"output_length"`
	BlockSize    int      `json:"block_size"`
	HashIDs      []uint64 `json:"hash_ids"`

	ended chan struct{}
}

// NewRecorder writes to w until Close.
func NewRecorder(w io.Writer, logger hclog.Logger) *Recorder {
	const mostWaiting = 1 << 14
	r := &Recorder{key: []byte(rand.Text()), logger: logger, written: make(chan struct{}), queue: make(chan *recording, mostWaiting)}
	go r.write(json.NewEncoder(w), r.queue)
	return r
}

func (r *Recorder) write(encoder *json.Encoder, queue <-chan *recording) {
	defer close(r.written)
	var err error
	for line := range queue {
		<-line.ended
		if err != nil {
			continue
		}
		if err = encoder.Encode(line); err != nil {
			r.logger.Error("recording has stopped; serving goes on", "error", err)
		}
	}
}

// Begin records a request's arrival. The caller must call end once the request has
// ended, in whatever way. Any goroutine may call it.
func (r *Recorder) Begin(prompt []uint32, salt string) (end func(outputTokens int)) {
	line := &recording{InputLength: len(prompt), BlockSize: textTokensPerID, ended: make(chan struct{})}
	r.enqueue(line)
	line.HashIDs = r.hash(prompt, salt)
	return func(outputTokens int) {
		line.OutputLength = outputTokens
		close(line.ended)
	}
}

func (r *Recorder) enqueue(line *recording) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line.Timestamp = time.Now().UnixMilli()
	select {
	case r.queue <- line:
	default:
		r.dropped++
		if r.dropped == 1 {
			r.logger.Warn("the recording is too far behind, and leaves requests out")
		}
	}
}

// hash chains the blocks, so that equal text after different prefixes does not show.
func (r *Recorder) hash(prompt []uint32, salt string) (ids []uint64) {
	// More bits would be rounded away by tools that read JSON's numbers as floats.
	const idBits = 53
	mac := hmac.New(sha256.New, r.key)
	chain := sha256.Sum256([]byte(salt))
	var text []byte
	for block := range slices.Chunk(prompt, textTokensPerID) {
		text = appendTokens(append(text[:0], chain[:]...), block)
		mac.Reset()
		mac.Write(text)
		mac.Sum(chain[:0])
		ids = append(ids, binary.LittleEndian.Uint64(chain[:])>>(64-idBits))
	}
	return ids
}

// Close waits until every request that has begun has ended and is written.
func (r *Recorder) Close() {
	r.mu.Lock()
	close(r.queue)
	r.queue = nil
	r.mu.Unlock()
	<-r.written
}

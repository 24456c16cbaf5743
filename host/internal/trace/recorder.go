package trace

import (
	"crypto/sha256"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Recorder writes a server's traffic as a trace.
//
// Lines are in the order of arrival, so each waits until those before it have ended.
// No request ever waits for the file.
type Recorder struct {
	ids     IDs
	logger  hclog.Logger
	written chan struct{}

	mu sync.Mutex
	// queue is nil once the recorder is closed.
	queue   chan *recording
	dropped int
}

type recording struct {
	Line
	ended chan struct{}
}

// NewRecorder writes to w until Close.
func NewRecorder(w io.Writer, logger hclog.Logger) *Recorder {
	const mostWaiting = 1 << 14
	r := &Recorder{ids: NewIDs(), logger: logger, written: make(chan struct{}), queue: make(chan *recording, mostWaiting)}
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
	line := &recording{Line: Line{InputLength: len(prompt), BlockSize: textTokensPerID}, ended: make(chan struct{})}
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
	chain := sha256.Sum256([]byte(salt))
	var text []byte
	for block := range slices.Chunk(prompt, textTokensPerID) {
		text = appendTokens(append(text[:0], chain[:]...), block)
		chain = sha256.Sum256(text)
		ids = append(ids, r.ids.Of(chain))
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

package scheduler

import (
	"errors"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// State is where a request is in its life.
type State uint8

// A request holds blocks while Loading, Loaded and Running.
const (
	Waiting State = iota // queued, new or preempted
	Loading              // its hit is being loaded
	Loaded               // holds its hit, and waits for a place in the batch
	Running
	Finished
	Failed
	Aborted
)

// String returns the state's name in lower case.
func (s State) String() string {
	return [...]string{"waiting", "loading", "loaded", "running", "finished", "failed", "aborted"}[s]
}

// Why a request can fail.
var (
	ErrTooLong    = errors.New("the request can never fit")
	ErrLoadFailed = errors.New("a KV load failed and kv_load_failure_policy is fail")
)

// Request is one prompt and its output. The pointer is its identity: no message
// from a connector names a request, so none can reach the wrong one.
type Request struct {
	// Sequence is the prompt, followed by the output so far.
	Sequence *kv.Sequence
	// PromptTokens and MaxTokens are both at least 1.
	PromptTokens, MaxTokens sdk.Tokens
	// MaxLoad, if set, bounds the tokens that a load adds to the local hit, and
	// MaxOffload the leading tokens that are stored.
	MaxLoad, MaxOffload *sdk.Tokens
	State               State
	// Err says why the request Failed.
	Err error
	// LocalHit and ExternalHit are the prompt tokens that it did not compute,
	// as of the first time that it ran.
	LocalHit, ExternalHit sdk.Tokens

	chain    uint64
	hinted   bool
	ran      bool
	tables   []kv.Table
	computed sdk.Tokens
	retained retention

	lookup lookup
	load   *transfer.Load
	// loading matches the load's chunks.
	loading []plannedChunk
	// unaided is the hit that the prefix cache gave before the request's own loads
	// added to it, and loadedTo the furthest that those have verified.
	unaided, loadedTo sdk.Tokens
	failedLoads       int

	// offered counts the chunks that have been considered for storing.
	offered     sdk.Chunks
	offeredTail bool
}

// Output returns the tokens generated so far.
func (r *Request) Output() []kv.Token { return r.Sequence.Tokens[r.PromptTokens:] }

// lastPosition is how many tokens will ever be computed: the last output is not.
func (r *Request) lastPosition() sdk.Tokens { return r.PromptTokens + r.MaxTokens - 1 }

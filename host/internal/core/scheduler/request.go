package scheduler

import (
	"errors"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/kvcache"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

// State is where a request is in its life. The package core has the diagram.
type State uint8

// A request holds blocks while Admitted and Running.
const (
	Waiting  State = iota // queued, new or preempted
	Admitted              // not yet in the batch, as in vLLM's WAITING_FOR_REMOTE_KVS
	Running               // in the batch; a load may still be racing it
	Finished
	Failed
	Aborted
)

// String returns the state's name in lower case.
func (s State) String() string {
	return [...]string{"waiting", "admitted", "running", "finished", "failed", "aborted"}[s]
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
	// LeastHit is the shortest hit with which it wants to be computed at all. With less, it
	// is Finished with no output, and TooFewHits is set.
	LeastHit   sdk.Tokens
	TooFewHits bool
	HandOff    HandOff
	// Attributes go to the connector. Add sets the Chain and the Tenant.
	kv.Attributes
	// Random is set if its tokens are drawn with a seed that no client knows.
	Random bool
	// Arrived is when it is added, unless it is set before.
	Arrived time.Time
	State   State
	// Err says why the request Failed.
	Err error
	// LocalHit and ExternalHit are the prompt tokens that it did not compute. They
	// are final with its first token.
	LocalHit, ExternalHit sdk.Tokens
	// Offered is the end of the longest hit that the connector had for it, or 0.
	Offered sdk.Tokens
	// Waited is how long the connector kept it from its first token, and Avoided about how
	// long its ExternalHit would have taken to compute.
	Waited, Avoided time.Duration
	// Receipt follows the stores of a Prefiller, also after it has ended.
	Receipt transfer.Receipt

	// hinted is set once the connector has had its eviction hint.
	hinted bool
	// rank orders prefills, and turn is the number of the last plan in which its turn came.
	rank, turn int64
	// recalled is set once it has had to give back blocks that it was lent.
	recalled bool

	tables      []kv.Table
	computed    sdk.Tokens
	retention   kvcache.Retention
	checkpoints kvcache.Checkpoints
	// sharedPrefix is that of its hits, for its retention.
	sharedPrefix sdk.Tokens
	// localHit is, while it waits, its local hit when that was last looked at; -1 if never.
	localHit sdk.Tokens
	// furthest is the most that computed has been after a step, preemptions or not.
	furthest sdk.Tokens
	counted  bool

	remote remote

	// tails are the positions inside chunks, in order, at which its prompt is stored.
	tails []sdk.Tokens
	// storedChunks and storedTails count those that have been considered for storing.
	storedChunks sdk.Chunks
	storedTails  int
}

// Output returns the tokens generated so far.
func (r *Request) Output() []kv.Token { return r.Sequence.Tokens[r.PromptTokens:] }

// lastPosition is how many tokens will ever be computed: the last output is not.
func (r *Request) lastPosition() sdk.Tokens { return r.PromptTokens + r.MaxTokens - 1 }

// isDecoding reports whether a running request has just its newest token to compute.
func (r *Request) isDecoding() bool { return r.Sequence.Len()-r.computed <= 1 }

package sdk

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Health is the state of one store behind a connector.
type Health struct {
	// Source is the child and tier that it is about; empty for the connector as a whole.
	Source string
	// Down is set while the store does not work. LastError then says why.
	Down bool
	// LastError is the latest failure, even if that is over; nil if there was none.
	LastError   error
	LastErrorAt time.Time
}

// HealthReporter is for a connector that hides failures from its calls: one that opens
// while its store is down, or has several stores. The host sees failed calls by itself.
type HealthReporter interface {
	// Health is called after Stats, and must not block.
	Health() []Health
}

// FailChunk tells the operator why a chunk of a load or a store failed, and returns
// [Failed]. ctx is that of the call. If the chunk ends with another outcome after all,
// the reason is dropped.
func FailChunk(ctx context.Context, key Key, reason error) Outcome {
	if r, ok := ctx.Value(reasonsKey{}).(*reasons); ok && reason != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.byKey == nil {
			r.byKey = map[Key]error{}
		}
		r.byKey[key] = reason
	}
	return Failed
}

type reasonsKey struct{}

// reasons is what FailChunk has heard during one call.
type reasons struct {
	mu    sync.Mutex
	byKey map[Key]error
}

// encode gives no reasons unless a failed chunk has one.
func (r *reasons) encode(chunks []Chunk, outcomes []pb.Outcome) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var texts []string
	for i := 0; r.byKey != nil && i < min(len(chunks), len(outcomes)); i++ {
		reason := r.byKey[chunks[i].Key]
		if reason == nil || outcomes[i] != pb.Outcome_OUTCOME_FAILED {
			continue
		}
		if texts == nil {
			texts = make([]string, len(chunks))
		}
		texts[i] = validText(reason.Error())
	}
	return texts
}

func encodeHealth(all []Health) []*pb.Health {
	var encoded []*pb.Health
	for _, h := range all {
		e := &pb.Health{Source: validText(h.Source), Down: h.Down}
		if h.LastError != nil {
			e.LastError = encodeError(h.LastError)
		}
		if !h.LastErrorAt.IsZero() {
			e.LastErrorUnixMicros = h.LastErrorAt.UnixMicro()
		}
		encoded = append(encoded, e)
	}
	return encoded
}

// isStoreDown reports whether a refusal to open is an outage, and no mistake in the options.
func isStoreDown(err error) bool {
	// Credentials expire by themselves, and are renewed without a change to the options.
	if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrDenied) {
		return true
	}
	network, ok := errors.AsType[*net.OpError](err)
	_, malformed := errors.AsType[*net.AddrError](err)
	return ok && !malformed && (network.Op == "dial" || network.Op == "read" || network.Op == "write")
}

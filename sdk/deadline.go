package sdk

import (
	"context"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// hostDeadline is a call's context, with the time at which the host stops waiting.
// It has no timer: the host's cancellation ends it, so that one clock decides
// whether a call was late.
type hostDeadline struct {
	context.Context
	at time.Time
}

func (c hostDeadline) Deadline() (time.Time, bool) { return c.at, true }

// timeouts are those that the host gave in Open.
type timeouts struct{ lookup, job time.Duration }

func timeoutsOf(open *pb.Open) timeouts {
	return timeouts{
		lookup: time.Duration(open.GetLookupTimeoutMicros()) * time.Microsecond,
		job:    time.Duration(open.GetJobTimeoutMicros()) * time.Microsecond,
	}
}

// withDeadline is called when a worker takes a call up. A lookup's time runs from
// its arrival, since a request is waiting. Another call is not charged for its
// wait behind the host's own jobs. The optional calls have no deadline.
func (t timeouts) withDeadline(ctx context.Context, op pb.Op, arrived time.Time) context.Context {
	switch {
	case op == pb.Op_OP_LOOKUP && t.lookup > 0:
		return hostDeadline{ctx, arrived.Add(t.lookup)}
	case op == pb.Op_OP_LOOKUP, op == pb.Op_OP_RESET, op == pb.Op_OP_DROP_TENANT, op == pb.Op_OP_FLUSH, op == pb.Op_OP_STATS, t.job == 0:
		return ctx
	}
	return hostDeadline{ctx, time.Now().Add(t.job)}
}

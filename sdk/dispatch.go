package sdk

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// run converts a call, hands it to the connector and converts the answer.
func (s *session) run(ctx context.Context, call *pb.Call) *pb.Reply {
	reply := &pb.Reply{Id: call.Id}
	err := ctx.Err()
	if err == nil {
		err = s.guard(func() error { return s.dispatch(ctx, call, reply) })
	}
	if err != nil {
		return &pb.Reply{Id: call.Id, Error: encodeError(err)}
	}
	return reply
}

func (s *session) dispatch(ctx context.Context, call *pb.Call, reply *pb.Reply) error {
	chunks, err := decodeRuns(call.Runs, call.Chain, s.window)
	if err != nil {
		return err
	}
	tenant := Tenant(wire.DecodeTenant(call.Tenant))
	for i := range chunks {
		chunks[i].Tenant = tenant
		chunks[i].Peer = call.Peer
	}
	if call.Op == pb.Op_OP_LOAD || call.Op == pb.Op_OP_STORE {
		given := &reasons{}
		ctx = context.WithValue(ctx, reasonsKey{}, given)
		defer func() { reply.Reasons = given.encode(chunks, reply.Outcomes) }()
	}
	switch call.Op {
	case pb.Op_OP_LOOKUP:
		if locator, ok := s.connector.(Locator); ok {
			results, err := locator.Locate(ctx, chunks)
			reply.Outcomes, reply.Sources = encodeResults(results)
			return err
		}
		outcomes, err := s.connector.Lookup(ctx, chunks)
		reply.Outcomes = encodeOutcomes(outcomes)
		return err
	case pb.Op_OP_LOAD:
		results, err := s.connector.Load(ctx, chunks)
		reply.Outcomes, reply.Sources = encodeResults(results)
		return err
	case pb.Op_OP_STORE:
		outcomes, err := s.connector.Store(ctx, chunks)
		if outcomes == nil {
			outcomes = slices.Repeat([]Outcome{Stored}, len(chunks))
		}
		reply.Outcomes = encodeOutcomes(outcomes)
		return err
	case pb.Op_OP_DELETE:
		keys := make([]Key, len(chunks))
		for i := range chunks {
			keys[i] = chunks[i].Key
		}
		return s.connector.Delete(ctx, keys)
	}
	return s.dispatchOptional(ctx, call.Op, tenant, reply)
}

func (s *session) dispatchOptional(ctx context.Context, op pb.Op, tenant Tenant, reply *pb.Reply) error {
	switch op {
	case pb.Op_OP_RESET:
		if resetter, ok := s.connector.(Resetter); ok {
			return resetter.Reset(ctx)
		}
	case pb.Op_OP_DROP_TENANT:
		if dropper, ok := s.connector.(TenantDropper); ok && !tenant.IsZero() {
			return dropper.DropTenant(ctx, tenant)
		}
	case pb.Op_OP_FLUSH:
		if flusher, ok := s.connector.(Flusher); ok {
			return flusher.Flush(ctx)
		}
	case pb.Op_OP_STATS:
		if answersStats(s.connector) {
			return s.report(ctx, reply)
		}
	}
	return fmt.Errorf("this connector does not answer %v", op)
}

// answersStats counts health too, which travels in the same reply.
func answersStats(c Connector) bool {
	_, hasStats := c.(StatsReporter)
	_, hasHealth := c.(HealthReporter)
	return hasStats || hasHealth
}

func (s *session) report(ctx context.Context, reply *pb.Reply) error {
	if reporter, ok := s.connector.(StatsReporter); ok {
		stats, err := reporter.Stats(ctx)
		if err != nil {
			return err
		}
		for _, stat := range stats {
			reply.Stats = append(reply.Stats, &pb.Stat{
				Source: validText(stat.Source), Name: validText(stat.Name), Value: stat.Value, Gauge: stat.Gauge,
				Tenant: wire.EncodeTenant(stat.Tenant),
			})
		}
	}
	if reporter, ok := s.connector.(HealthReporter); ok {
		reply.Health = encodeHealth(reporter.Health())
	}
	return nil
}

func (s *session) hint(chains []*pb.Chain) error {
	hinter, ok := s.connector.(Hinter)
	if !ok {
		return nil
	}
	return s.guard(func() error {
		for _, chain := range chains {
			chunks, err := decodeRuns(chain.Runs, chain.Id, nil)
			if err != nil {
				return err
			}
			slices.SortStableFunc(chunks, func(a, b Chunk) int {
				return cmp.Or(cmp.Compare(a.Position, b.Position), cmp.Compare(a.Group, b.Group))
			})
			hinter.Hint(Chain{ID: chain.Id, Chunks: chunks})
		}
		return nil
	})
}

// guard turns a panic into a fatal error: the connector may have been left with
// a lock held or half an update.
func (s *session) guard(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.logger.Error("the connector panicked", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = fmt.Errorf("%w: panic: %v", ErrFatal, cause)
		}
	}()
	return f()
}

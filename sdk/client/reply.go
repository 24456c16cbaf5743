package client

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

var allowedOutcomes = map[Op][]pb.Outcome{
	OpLookup: {pb.Outcome_OUTCOME_HIT, pb.Outcome_OUTCOME_MISS, pb.Outcome_OUTCOME_PENDING},
	OpLoad:   {pb.Outcome_OUTCOME_LOADED, pb.Outcome_OUTCOME_MISSING, pb.Outcome_OUTCOME_FAILED},
	OpStore:  {pb.Outcome_OUTCOME_STORED, pb.Outcome_OUTCOME_DECLINED, pb.Outcome_OUTCOME_FAILED},
}

func (p *Process) receive() error {
	for {
		message, err := p.stream.Recv()
		if err != nil {
			return err
		}
		if message.GetOpened() != nil {
			_ = p.violation("a second Opened")
		}
		for _, notice := range message.GetReplies().GetNotices() {
			p.acceptNotice(notice)
		}
		for _, reply := range message.GetReplies().GetReplies() {
			p.plugin.Secrets.MaskReply(reply)
			p.accept(reply)
		}
	}
}

func (p *Process) accept(reply *pb.Reply) {
	if reply.GetError().GetClass() == pb.ErrorClass_ERROR_CLASS_FATAL {
		// The call stays open until the process is gone: it may still be writing.
		p.Kill(fmt.Errorf("it asked to be restarted: %s", reply.Error.Message))
		return
	}
	p.mu.Lock()
	part := p.open[reply.Id]
	delete(p.open, reply.Id)
	if part != nil && part.lockstep != nil {
		reply = p.endTurn(part, reply)
	}
	p.mu.Unlock()
	switch {
	case reply == nil: // The part ends with its flush.
	case part == nil:
		_ = p.violation(fmt.Sprintf("a reply to call %d, which is not open", reply.Id))
	case reply.Error != nil:
		p.finish(part, nil, decodeError(reply.Error))
	default:
		p.finish(part, reply, p.check(part, reply))
	}
}

func (p *Process) check(part *part, reply *pb.Reply) error {
	op, want := part.call.Op, part.end-part.start
	allowed := allowedOutcomes[op]
	if allowed == nil {
		return nil
	}
	if len(reply.Outcomes) != want || len(reply.Sources) != 0 && len(reply.Sources) != want {
		return p.violation(fmt.Sprintf("%d outcomes and %d sources for a %v of %d keys", len(reply.Outcomes), len(reply.Sources), op, want))
	}
	for _, outcome := range reply.Outcomes {
		if !slices.Contains(allowed, outcome) {
			return p.violation(fmt.Sprintf("%v as the answer to a %v", outcome, op))
		}
	}
	if op != OpLookup && slices.Contains(reply.Outcomes, allowed[0]) {
		p.worked.Store(true)
	}
	return nil
}

// violation counts a breach of the contract, and logs at most one a minute.
func (p *Process) violation(what string) error {
	n := p.violations.Add(1)
	p.mu.Lock()
	due := time.Since(p.violationLoggedAt) >= time.Minute
	if due {
		p.violationLoggedAt = time.Now()
	}
	p.mu.Unlock()
	if due {
		p.logger.Warn("the connector broke the contract", "sent", what, "count", n)
	}
	return &classError{sdk.ErrUnavailable, "the connector broke the contract: it sent " + what}
}

// finish ends a part, and its call if it was the last.
func (p *Process) finish(part *part, reply *pb.Reply, err error) {
	call := part.call
	p.mu.Lock()
	switch {
	case call.reply.Err != nil:
	case err != nil:
		call.reply = Reply{Err: err}
	default:
		merge(&call.reply, part, reply)
		if call.Op == OpStats {
			p.health = decodeHealth(reply.Health)
		}
	}
	call.left--
	last := call.left == 0
	if last && call.overdue != nil {
		call.overdue.Stop()
	}
	p.mu.Unlock()
	if last {
		call.Done(call.reply)
	}
}

func merge(into *Reply, part *part, reply *pb.Reply) {
	if into.Results != nil {
		for i, outcome := range reply.Outcomes {
			into.Results[part.start+i].Outcome = sdk.Outcome(outcome)
		}
		for i, source := range reply.Sources {
			into.Results[part.start+i].Source = source
		}
		mergeReasons(into, part, reply.Reasons)
	}
	for _, stat := range reply.Stats {
		into.Stats = append(into.Stats, sdk.Stat{
			Source: stat.Source, Name: stat.Name, Value: stat.Value, Gauge: stat.Gauge, Tenant: wire.DecodeTenant(stat.Tenant),
		})
	}
}

// classError is a connector's message with its class, which the message need not repeat.
type classError struct {
	class   error
	message string
}

func (e *classError) Error() string        { return e.message }
func (e *classError) Is(target error) bool { return errors.Is(e.class, target) }

func decodeError(encoded *pb.Error) error {
	class := sdk.ErrUnavailable
	switch encoded.Class {
	case pb.ErrorClass_ERROR_CLASS_FULL:
		class = sdk.ErrFull
	case pb.ErrorClass_ERROR_CLASS_DENIED:
		class = sdk.ErrDenied
	case pb.ErrorClass_ERROR_CLASS_TOO_LARGE:
		class = sdk.ErrTooLarge
	case pb.ErrorClass_ERROR_CLASS_FATAL:
		class = sdk.ErrFatal
	}
	return &classError{class, encoded.Message}
}

package client_test

import (
	"context"
	"errors"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

func answer(id uint64, outcomes ...pb.Outcome) *pb.Reply {
	return &pb.Reply{Id: id, Outcomes: outcomes}
}

const hit, miss = pb.Outcome_OUTCOME_HIT, pb.Outcome_OUTCOME_MISS

// unrulyAnswers are replies to a lookup of one key, whose first byte is the index.
var unrulyAnswers = []struct {
	name       string
	replies    func(id uint64) []*pb.Reply
	fails      bool
	violations int64
}{
	{"proper", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id, hit)} }, false, 0},
	{"repeated", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id, hit), answer(id, miss)} }, false, 1},
	{"to an ended call", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id-1, miss), answer(id, hit)} }, false, 1},
	{"to the next call", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id+1, miss), answer(id, hit)} }, false, 1},
	{"to no call", func(id uint64) []*pb.Reply { return []*pb.Reply{{}, answer(id, hit)} }, false, 1},
	{"too few outcomes", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id)} }, true, 1},
	{"too many outcomes", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id, hit, hit)} }, true, 1},
	{"a store's outcome", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id, pb.Outcome_OUTCOME_STORED)} }, true, 1},
	{"an outcome that wraps to a hit", func(id uint64) []*pb.Reply { return []*pb.Reply{answer(id, 256+hit)} }, true, 1},
	{"too many sources", func(id uint64) []*pb.Reply {
		return []*pb.Reply{{Id: id, Outcomes: []pb.Outcome{hit}, Sources: []string{"a", "b"}}}
	}, true, 1},
	{"a class from the future", func(id uint64) []*pb.Reply { return []*pb.Reply{{Id: id, Error: &pb.Error{Class: 99}}} }, true, 0},
	{"a field from the future", func(id uint64) []*pb.Reply {
		reply := answer(id, hit)
		reply.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
		return []*pb.Reply{reply}
	}, false, 0},
}

// unruly speaks the wire itself, to say what the SDK never would.
type unruly struct {
	pb.UnimplementedConnectorServer
}

func serveUnruly() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake, VersionedPlugins: wire.Plugins(unruly{}, sdk.ContractVersion),
		GRPCServer: wire.NewServer, Logger: hclog.NewNullLogger(),
	})
}

func (unruly) Describe(context.Context, *pb.DescribeRequest) (*pb.Description, error) {
	return &pb.Description{}, nil
}

func (unruly) Session(stream pb.Connector_SessionServer) error {
	for {
		message, err := stream.Recv()
		if err != nil {
			return nil
		}
		if message.GetOpen() != nil {
			_ = stream.Send(&pb.ConnectorMessage{Message: &pb.ConnectorMessage_Opened{Opened: &pb.Opened{}}})
		}
		for _, call := range message.GetBatch().GetCalls() {
			if call.Op != pb.Op_OP_LOOKUP {
				return nil
			}
			replies := &pb.Replies{Replies: unrulyAnswers[call.Runs[0].Keys[0][0]].replies(call.Id)}
			_ = stream.Send(&pb.ConnectorMessage{Message: &pb.ConnectorMessage_Replies{Replies: replies}})
		}
	}
}

func TestRepliesThatBreakTheContractAreCountedAndHarmless(t *testing.T) {
	b := newBench(t)
	p := b.start(sdk.Spec{Name: "unruly"})
	for i, c := range unrulyAnswers {
		before := p.Violations()
		reply := send(p, client.OpLookup, b.chunks(1, byte(i))).wait(t)
		if c.fails && (!errors.Is(reply.Err, sdk.ErrUnavailable) || reply.Results != nil) ||
			!c.fails && (reply.Err != nil || reply.Results[0].Outcome != sdk.Hit) {
			t.Errorf("%s: got %+v", c.name, reply)
		}
		if outcomes, err := p.Lookup(t.Context(), b.chunks(1)); err != nil || outcomes[0] != sdk.Hit {
			t.Errorf("%s: the next call got %v, %v", c.name, outcomes, err)
		}
		if got := p.Violations() - before; got != c.violations {
			t.Errorf("%s: %d violations, want %d", c.name, got, c.violations)
		}
	}
	if !b.logged("broke the contract") {
		t.Error("no violation was logged")
	}
}

func TestAStreamThatEndsEarlyTakesItsProcessAlong(t *testing.T) {
	b := newBench(t)
	p := b.start(sdk.Spec{Name: "unruly"})
	_, err := p.Load(t.Context(), b.chunks(1))
	mentions(t, err, "its stream ended")
	checkReaped(t, p.PID())
}

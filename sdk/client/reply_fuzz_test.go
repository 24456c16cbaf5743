package client

import (
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

func FuzzRepliesEndACallOnceAndInShape(f *testing.F) {
	loaded := []pb.Outcome{pb.Outcome_OUTCOME_LOADED, pb.Outcome_OUTCOME_MISSING}
	seed, _ := proto.Marshal(&pb.Replies{Replies: []*pb.Reply{
		{Id: 1, Outcomes: loaded, Sources: []string{"a", ""}}, {Id: 1, Error: &pb.Error{Message: "again"}},
	}})
	f.Add(uint8(1), seed)
	f.Fuzz(func(t *testing.T, kind uint8, message []byte) {
		var replies pb.Replies
		if proto.Unmarshal(message, &replies) != nil {
			return
		}
		window := make([]byte, 2)
		// With a cause it counts as killed already, so a fatal reply needs no process.
		p := &Process{open: map[uint64]*part{}, window: window, logger: hclog.NewNullLogger(), cause: errStopped}
		var ends []Reply
		call := &Call{
			Op:     []Op{OpLookup, OpLoad, OpStore}[kind%3],
			Chunks: []sdk.Chunk{{Value: window[:1]}, {Value: window[1:]}}, Done: func(reply Reply) { ends = append(ends, reply) },
		}
		if _, err := p.register(call); err != nil {
			t.Fatal(err)
		}
		for _, reply := range replies.Replies {
			p.accept(reply)
		}
		if len(ends)+len(p.open) != 1 {
			t.Fatalf("the call ended %d times, and %d are open", len(ends), len(p.open))
		}
		if len(ends) == 0 || ends[0].Err != nil {
			return
		}
		for i := range call.Chunks {
			if outcome := ends[0].Results[i].Outcome; !slices.Contains(allowedOutcomes[call.Op], pb.Outcome(outcome)) {
				t.Errorf("a %v got %v", call.Op, outcome)
			}
		}
	})
}

package replay

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// hung is a connector that answers nothing, and is killed when a call is cancelled.
type hung struct {
	ordered
	killed func()
}

func (hung) SendInOrder([]sdk.Chain, ...*client.Call) {}

func (hung) Spec() sdk.Spec { return sdk.Spec{JobTimeout: time.Millisecond} }

func (h hung) Cancel(call *client.Call) {
	h.killed()
	call.Done(client.Reply{Err: sdk.ErrUnavailable})
}

// A session drops what a link reports after its process has ended.
func TestATimeoutIsReportedBeforeTheKillThatFollows(t *testing.T) {
	var events []string
	l := &link{
		ordered: hung{killed: func() { events = append(events, "kill") }},
		now:     func() time.Duration { return 0 },
	}
	l.Send(nil, &client.Call{Op: client.OpStore, Done: func(reply client.Reply) {
		if errors.Is(reply.Err, connector.ErrTimedOut) {
			events = append(events, "timeout")
		}
	}})
	l.deliver(t.Context(), true)
	if !slices.Equal(events, []string{"timeout", "kill"}) {
		t.Errorf("got %v", events)
	}
}

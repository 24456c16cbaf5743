package client_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

func TestAReplyIsJudged(t *testing.T) {
	of := func(outcomes ...sdk.Outcome) (reply client.Reply) {
		for _, outcome := range outcomes {
			reply.Results = append(reply.Results, sdk.Result{Outcome: outcome})
		}
		return reply
	}
	for want, replies := range map[client.Verdict][]client.Reply{
		client.Worked: {
			{}, of(sdk.Miss), of(sdk.Pending), of(sdk.Missing),
			of(sdk.Failed, sdk.Loaded), of(sdk.Stored, sdk.Failed), of(sdk.Declined, sdk.Stored),
		},
		client.Refused: {{Err: sdk.ErrFull}, {Err: fmt.Errorf("1 GiB: %w", sdk.ErrTooLarge)}, of(sdk.Declined)},
		client.Failed:  {{Err: errors.New("no class")}, {Err: sdk.ErrDenied}, of(sdk.Failed, sdk.Missing), of(sdk.Declined, sdk.Failed)},
	} {
		for _, reply := range replies {
			if got := reply.Verdict(); got != want {
				t.Errorf("%+v: got verdict %d, want %d", reply, got, want)
			}
		}
	}
}

package connector

import (
	"testing"

	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
)

func TestAFloodOfNoticesIsDroppedForOneThatClears(t *testing.T) {
	var heard []sdk.Notice
	s := New(Options{Tracker: transfer.New(transfer.Config{}, nil), Notice: func(n sdk.Notice) { heard = append(heard, n) }})
	s.queueNotice(sdk.Notice{Kind: sdk.Held, Keys: make([]sdk.Key, 1)})
	s.queueNotice(sdk.Notice{Kind: sdk.Held, Keys: make([]sdk.Key, mostWaitingKeys)})
	s.queueNotice(sdk.Notice{Kind: sdk.Dropped, Keys: make([]sdk.Key, 1)})
	s.Pump()
	if len(heard) != 2 || heard[0].Kind != sdk.Cleared || heard[1].Kind != sdk.Dropped {
		t.Errorf("heard %d notices; want one that clears, and then the one after the flood", len(heard))
	}
}

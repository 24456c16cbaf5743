package client

import (
	"fmt"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// acceptNotice passes a notice on, unless it is of a kind that was added after this build.
func (p *Process) acceptNotice(encoded *pb.Notice) {
	known := encoded.Kind >= pb.NoticeKind_NOTICE_KIND_HELD && encoded.Kind <= pb.NoticeKind_NOTICE_KIND_CLEARED
	if p.notify == nil || !known {
		return
	}
	notice := sdk.Notice{Kind: sdk.NoticeKind(encoded.Kind), Source: encoded.Source, Keys: make([]sdk.Key, len(encoded.Keys))}
	for i, key := range encoded.Keys {
		if len(key) != len(sdk.Key{}) {
			_ = p.violation(fmt.Sprintf("a notice with a key of %d bytes", len(key)))
			return
		}
		notice.Keys[i] = sdk.Key(key)
	}
	p.notify(notice)
}

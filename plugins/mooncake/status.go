package mooncake

import (
	"fmt"

	"github.com/kvhost/kvhost/sdk"
)

// status is Mooncake's answer for one key: an error if negative, otherwise a
// length, a count or a truth value.
type status int64

const (
	noSpace           status = -200
	badArguments      status = -600
	notReady          status = -703
	notFound          status = -704
	leaseExpired      status = -707
	transferFailed    status = -800
	checksumMismatch  status = -801
	masterUnreachable status = -900
	masterTimedOut    status = -901
)

var meanings = map[status]string{
	noSpace:           "no segment holder has room",
	badArguments:      "the key or the length was refused",
	notReady:          "the value is still being written",
	notFound:          "the value is not there",
	leaseExpired:      "the read outlasted its lease",
	transferFailed:    "the transfer with a segment holder failed",
	checksumMismatch:  "the value does not match its checksum",
	masterUnreachable: "the master is unreachable, or of another Mooncake version than the wheel",
	masterTimedOut:    "the master did not answer in time",
}

func (s status) absent() bool { return s == notFound || s == notReady }

func (s status) lostMaster() bool { return s == masterUnreachable || s == masterTimedOut }

// err returns nil for a success, and otherwise an error of the right class.
func (s status) err() error {
	if s >= 0 {
		return nil
	}
	class := sdk.ErrUnavailable
	if s == noSpace {
		class = sdk.ErrFull
	}
	meaning, known := meanings[s]
	if !known {
		meaning = "the call failed"
	}
	return fmt.Errorf("%w: %s (Mooncake status %d)", class, meaning, s)
}

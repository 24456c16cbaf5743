package mooncake

import (
	"cmp"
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
	quotaExceeded     status = -1700
	unknownTenant     status = -1701
)

var meanings = map[status]string{
	noSpace:           "no segment holder has room",
	badArguments:      "the length was refused",
	notReady:          "the value is still being written",
	notFound:          "the value is not there",
	leaseExpired:      "the read outlasted its lease",
	transferFailed:    "the transfer with a segment holder failed",
	checksumMismatch:  "the value does not match its checksum",
	masterUnreachable: "the master is unreachable, or of another Mooncake version than the wheel",
	masterTimedOut:    "the master did not answer in time",
	quotaExceeded:     "the tenant's quota is used up",
	unknownTenant:     "the master does not know this tenant_id",
}

func (s status) absent() bool { return s == notFound || s == notReady }

func (s status) lostMaster() bool { return s == masterUnreachable || s == masterTimedOut }

func (s status) full() bool { return s == noSpace || s == quotaExceeded }

func (s status) meaning() string {
	return fmt.Sprintf("%s (Mooncake status %d)", cmp.Or(meanings[s], "the call failed"), s)
}

// err returns nil for a success, and otherwise an error of the right class.
func (s status) err() error {
	class := sdk.ErrUnavailable
	switch {
	case s >= 0:
		return nil
	case s.full():
		class = sdk.ErrFull
	case s == unknownTenant:
		class = sdk.ErrDenied
	}
	return fmt.Errorf("%w: %s", class, s.meaning())
}

// storeErr is err for a put, whose key is always good.
func (s status) storeErr() error {
	if s == badArguments {
		return fmt.Errorf("%w: %s", sdk.ErrTooLarge, s.meaning())
	}
	return s.err()
}

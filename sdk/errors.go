package sdk

import "errors"

// The error classes. Wrap one, as in fmt.Errorf("%w: %w", sdk.ErrFull, err), to
// tell the host what to do. An error without a class counts as ErrUnavailable.
var (
	// ErrUnavailable means that the store cannot be reached just now. If that
	// goes on, the host's circuit breaker opens, and it only probes now and then.
	ErrUnavailable = errors.New("unavailable")
	// ErrFull means that there is no room. The host drops the store.
	ErrFull = errors.New("full")
	// ErrDenied means that the store refuses us. The host treats it as unavailable.
	ErrDenied = errors.New("denied")
	// ErrTooLarge means that a value is too long to keep. The host drops the store.
	ErrTooLarge = errors.New("too large")
	// ErrFatal asks the host to kill this process and start another. A panic in
	// a connector's method is reported as ErrFatal.
	ErrFatal = errors.New("fatal")
)

// errorClasses is indexed by the wire's ErrorClass.
var errorClasses = []error{ErrUnavailable, ErrFull, ErrDenied, ErrTooLarge, ErrFatal}

// IsRefusal reports whether err comes from a store that is working as it should: one
// that is full, or does not take values of that size.
func IsRefusal(err error) bool { return errors.Is(err, ErrFull) || errors.Is(err, ErrTooLarge) }

package enginecore

import (
	"context"
	"errors"
	"fmt"
)

// Reset empties the prefix cache and, if external is set, the connector. Once it
// has begun, it goes on whatever becomes of ctx.
//
// Requests run without the connector meanwhile. It is reset only once its last job
// has ended, so no store can bring back what came before.
func (l *Loop) Reset(ctx context.Context, external bool) error {
	select {
	case l.resetting <- struct{}{}:
		defer func() { <-l.resetting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	external = external && l.link != nil
	ready := make(chan struct{})
	l.post(func() {
		if l.scheduler.Reset(); external {
			l.ledger.Pause()
			l.quiet = ready
		} else {
			close(ready)
		}
	})
	select {
	case <-ready: // Every job has a deadline, so this comes.
	case <-l.stopped:
		return ErrStopped
	}
	if !external {
		return nil
	}
	defer l.post(l.ledger.Resume)
	if err := l.resetConnector(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("connector %q was not wholly reset: %w", l.options.Target.Spec.ID, err)
	}
	return nil
}

func (l *Loop) resetConnector(ctx context.Context) error {
	spec := l.options.Target.Spec
	restarting, cancel := context.WithTimeout(ctx, spec.JobTimeout)
	defer cancel()
	plugin, err := l.link.Await(restarting)
	if err != nil {
		return errors.New("it is not running")
	}
	// Like a start, a reset may have to go through a whole store.
	ctx, cancel = context.WithTimeout(ctx, spec.StartTimeout)
	defer cancel()
	return errors.Join(plugin.Flush(ctx), plugin.Reset(ctx))
}

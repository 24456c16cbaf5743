package connector

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// supervised is one configuration of the connector, across the restarts of its process.
type supervised struct {
	target  Target
	logger  hclog.Logger
	keeper  *supervise.Keeper[*Plugin]
	monitor *supervise.Monitor
	// earlierRestarts are those of the configurations before it.
	earlierRestarts int
}

// Start starts a connector, and keeps it running until Close.
func (s *Session) Start(ctx context.Context, target Target) error {
	first, err := s.Launch(ctx, &target)
	if err != nil {
		return err
	}
	s.keep(target, first, nil)
	s.deliver()
	return nil
}

// StartOrRetry is Start for a server: if the connector's store is down and is not
// required, it goes on without, and keeps trying.
func (s *Session) StartOrRetry(ctx context.Context, target Target) error {
	err := s.Start(ctx, target)
	if !errors.Is(err, sdk.ErrUnavailable) || ctx.Err() != nil {
		return err
	}
	s.options.Logger.Warn("going on without the connector until its store is up; connector.required makes this fatal", "error", err)
	s.keep(target, nil, err)
	return nil
}

// Launch starts a connector whose notices go to s, and does not keep it running.
// Any goroutine may call it.
func (s *Session) Launch(ctx context.Context, target *Target) (*Plugin, error) {
	if s.options.Notice != nil {
		target.Env.Notify = s.queueNotice
	}
	return target.StartSized(ctx)
}

// Replace stops the connector, and keeps the one that next returns in its place. Should next
// fail, the old one is started again. Any one goroutine may call it, during a Pause.
func (s *Session) Replace(ctx context.Context, target *Target, next func() (*Plugin, error)) error {
	defer s.Do(func() {
		spec := s.Spec()
		s.tracker.Replaced(spec.LookupTimeout, spec.JobTimeout)
	})
	old := s.connector.Load()
	if err := old.keeper.Stop(); err != nil {
		old.logger.Warn("the connector did not stop cleanly", "error", err)
	}
	launched, err := next()
	if err != nil {
		s.keep(old.target, nil, errors.New("it was stopped for a reload that failed"))
		// Until it is back, another reload could not tell which stores work.
		ctx, cancel := context.WithTimeout(ctx, old.target.Spec.StartTimeout)
		defer cancel()
		_, _ = s.Await(ctx)
		return err
	}
	s.keep(*target, launched, nil)
	return nil
}

// keep takes over a connector's first start, or the error of that.
func (s *Session) keep(target Target, first *Plugin, failure error) {
	c := &supervised{target: target, logger: s.options.Logger.Named(target.Spec.ID), earlierRestarts: s.Restarts()}
	c.monitor = supervise.NewMonitor(c.logger)
	restart := func(ctx context.Context) (*Plugin, error) {
		plugin, err := s.Launch(ctx, &target)
		if err == nil {
			s.watch(plugin)
		}
		return plugin, err
	}
	if failure != nil {
		c.keeper = supervise.RetryAfter(failure, restart, c.logger)
	} else {
		s.watch(first)
		c.keeper = supervise.Keep(first, restart, c.logger)
	}
	s.connector.Store(c)
}

func (s *Session) watch(plugin *Plugin) {
	link := s.options.Wrap(plugin)
	s.Connect(link)
	go func() {
		<-plugin.Done()
		s.Disconnect(link)
		s.tell(func(w Watcher) { w.Ended(plugin.Traits()) })
	}()
}

// Spec returns the connector's settings. Any goroutine may call it.
func (s *Session) Spec() sdk.Spec {
	if c := s.connector.Load(); c != nil {
		return c.target.Spec
	}
	return sdk.Spec{}
}

// Restarts returns how many times the connector has been started again. A Replace is not one.
func (s *Session) Restarts() int {
	if c := s.connector.Load(); c != nil {
		return c.earlierRestarts + c.keeper.Restarts()
	}
	return 0
}

// Await returns the connector's process, waiting for a restart if need be. Any
// goroutine may call it, and make calls that need no slots.
func (s *Session) Await(ctx context.Context) (*Plugin, error) {
	return s.connector.Load().keeper.Await(ctx)
}

// Outdated reports whether the file of the connector's program, or of a child's, has
// been replaced since it started. Any goroutine may call it.
func (s *Session) Outdated() bool {
	plugin := s.runningPlugin()
	return plugin != nil && plugin.programs.changed()
}

// PeerAddress returns the name by which other hosts can read from the connector; empty
// if they cannot, or while it is down. Any goroutine may call it.
func (s *Session) PeerAddress() string {
	if plugin := s.runningPlugin(); plugin != nil {
		return plugin.Traits().PeerAddress
	}
	return ""
}

func (s *Session) runningPlugin() *Plugin {
	if c := s.connector.Load(); c != nil {
		if plugin, running := c.keeper.Current(); running {
			return plugin
		}
	}
	return nil
}

func (s *Session) logger() hclog.Logger {
	if c := s.connector.Load(); c != nil {
		return c.logger
	}
	return s.options.Logger
}

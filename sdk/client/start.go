// Package client is the host's side of the contract: it launches a connector,
// makes calls, checks every reply, and kills a process that overstays. The host
// uses it, and so can a connector that composes others.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/restart"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// WithDefaults fills in the ID and the timeouts that spec leaves at zero.
func WithDefaults(spec sdk.Spec) sdk.Spec {
	spec.ID = cmp.Or(spec.ID, spec.Name)
	if spec.ID == "" {
		spec.ID = strings.TrimPrefix(filepath.Base(string(cmp.Or(spec.Path, spec.Attach, "connector"))), launch.ExecutablePrefix)
	}
	spec.LookupTimeout = cmp.Or(spec.LookupTimeout, 250*time.Millisecond)
	spec.JobTimeout = cmp.Or(spec.JobTimeout, 10*time.Second)
	spec.StartTimeout = cmp.Or(spec.StartTimeout, time.Minute)
	spec.StopTimeout = cmp.Or(spec.StopTimeout, 10*time.Second)
	return spec
}

// Grace returns how long a cancelled call may stay open before its process is
// killed, for a connector started with this job timeout and env. It is at most two
// seconds, and under another connector half of that one's, so that a hung child
// always dies before its parent would.
func Grace(jobTimeout time.Duration, env sdk.Env) time.Duration { return launch.Grace(jobTimeout, env) }

// ErrRefused marks the error of a connector that started but would not open,
// which usually means that its options are wrong.
var ErrRefused = errors.New("refused to open")

// Start launches the connector that spec selects and opens it. The role and the
// timeouts come from spec and the rest from env, so a connector that starts
// another can pass on its own Env, window included. ctx bounds only the start.
//
// env.Notify gets the connector's notices, each before the replies that followed it, and
// when the process is gone a last one that clears every source.
//
// To keep a connector running, hand the result to supervise.Keep. If the error wraps
// [sdk.ErrUnavailable], the store is down and is not required: use supervise.RetryAfter.
func Start(ctx context.Context, spec sdk.Spec, env sdk.Env) (*Process, error) {
	spec = WithDefaults(spec)
	ctx, cancel := context.WithTimeout(ctx, spec.StartTimeout)
	defer cancel()
	p, err := start(ctx, spec, env)
	if !spec.Required || env.Generation != 0 || restart.Number(ctx) != 0 {
		return p, err
	}
	if err == nil {
		if err = p.checkStores(ctx); err != nil {
			_ = p.Stop() // The outage is the error that matters.
		}
	}
	if errors.Is(err, sdk.ErrUnavailable) {
		return nil, &classError{ErrRefused, err.Error()}
	} else if err != nil {
		return nil, err
	}
	return p, nil
}

func start(ctx context.Context, spec sdk.Spec, env sdk.Env) (*Process, error) {
	logger := cmp.Or(env.Logger, hclog.NewNullLogger()).Named(spec.ID)
	plugin, description, err := connect(ctx, spec, env, logger)
	if err != nil {
		return nil, err
	}
	p := &Process{
		spec: spec, grace: Grace(spec.JobTimeout, env), dir: env.Dir, description: description, plugin: plugin, window: env.Window, logger: logger,
		outbox: wire.NewOutbox[*pb.Batch](), open: map[uint64]*part{}, done: make(chan struct{}),
	}
	// Scaled, so that a restart of the parent and one of its child differ too.
	env.Generation = env.Generation*1_000_003 + uint64(restart.Number(ctx))
	stop := context.AfterFunc(ctx, plugin.Kill)
	err = p.openSession(env)
	if !stop() {
		err = fmt.Errorf("it did not open in time (start_timeout is %v): %w", spec.StartTimeout, ctx.Err())
		if errors.Is(err, context.DeadlineExceeded) {
			// It has shaken hands, so what it waits for is most likely its store.
			err = &classError{errors.Join(err, sdk.ErrUnavailable), err.Error()}
		}
	}
	if err != nil {
		plugin.Kill()
		return nil, fmt.Errorf("connector %q: %w", spec.ID, err)
	}
	if p.opened.Notices {
		p.notify = env.Notify
	}
	go p.run()
	return p, nil
}

// Describe launches a connector just long enough to ask what it is.
func Describe(ctx context.Context, spec sdk.Spec, discovery sdk.Discovery) (Description, error) {
	spec = WithDefaults(spec)
	ctx, cancel := context.WithTimeout(ctx, spec.StartTimeout)
	defer cancel()
	plugin, description, err := connect(ctx, spec, sdk.Env{Discovery: discovery}, hclog.NewNullLogger())
	if err == nil {
		plugin.Kill()
	}
	return description, err
}

func connect(ctx context.Context, spec sdk.Spec, env sdk.Env, logger hclog.Logger) (*launch.Plugin, Description, error) {
	plugin, err := dial(ctx, spec, env, logger)
	if err != nil {
		return nil, Description{}, fmt.Errorf("connector %q: %w", spec.ID, err)
	}
	described, err := plugin.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		plugin.Kill()
		return nil, Description{}, fmt.Errorf("connector %q does not answer: %w", spec.ID, err)
	}
	plugin.Secrets.Learn(described, spec.Options)
	return plugin, decodeDescription(described), nil
}

func dial(ctx context.Context, spec sdk.Spec, env sdk.Env, logger hclog.Logger) (*launch.Plugin, error) {
	if spec.Attach != "" {
		if spec.SHA256 != "" {
			return nil, errors.New("sha256 cannot be checked for a plugin that is attached; remove one of the two")
		}
		return launch.Attach(string(spec.Attach))
	}
	config, err := launch.Resolve(spec, env.Discovery, logger)
	if err != nil {
		return nil, err
	}
	config.Window = env.WindowPath
	return launch.Start(ctx, config)
}

func (p *Process) openSession(env sdk.Env) error {
	env.WindowPath = p.plugin.WindowPath(env.WindowPath)
	open, err := launch.EncodeOpen(p.spec, env)
	if err != nil {
		return err
	}
	if p.stream, err = p.plugin.Session(context.Background()); err != nil {
		return err
	}
	// If this fails, Recv says why.
	_ = p.stream.Send(&pb.HostMessage{Message: &pb.HostMessage_Open{Open: open}})
	message, err := p.stream.Recv()
	if err != nil {
		return fmt.Errorf("it failed while opening: %w", p.lost(err))
	}
	if p.opened = message.GetOpened(); p.opened == nil {
		return errors.New("it did not answer Open with Opened")
	}
	if refusal := p.opened.Error; refusal != nil {
		p.plugin.Secrets.MaskError(refusal)
		cause := decodeError(refusal)
		if p.opened.StoreDown {
			cause = &classError{sdk.ErrUnavailable, refusal.Message}
		} else if errors.Is(cause, sdk.ErrUnavailable) {
			cause = errors.New(refusal.Message) // On the wire, that class also stands for none.
		}
		return fmt.Errorf("%w: %w", ErrRefused, cause)
	}
	return nil
}

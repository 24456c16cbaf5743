// Package launch starts a plugin's process and connects to it. What is said on
// the connection is its callers' business.
package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// Config says what to start.
type Config struct {
	Argv []string
	// File is the program to run, if that is not Argv[0].
	File string
	// Env is added to this process's environment.
	Env []string
	// Window is the path of the transfer window, if the plugin will be opened.
	Window string
	// Versions are the major versions of the contract that the host speaks.
	Versions []int
	Logger   hclog.Logger
}

// Plugin is a connection to a plugin.
type Plugin struct {
	pb.ConnectorClient
	// Version is the major version that both sides speak.
	Version int
	// Secrets masks the plugin's log, once it has learnt them.
	Secrets *Secrets

	conn   *grpc.ClientConn
	client *plugin.Client // nil when attached, as is runner
	runner *childRunner
	closed sync.Once
}

// Start runs a plugin and shakes hands with it. On failure, and when ctx ends
// first, the process is reaped and the error quotes what it printed.
func Start(ctx context.Context, config Config) (*Plugin, error) {
	sockets, err := newSocketDir()
	if err != nil {
		return nil, err
	}
	// A connected socket needs no name, and without one a killed host leaves nothing.
	defer sockets.remove()
	r := newChildRunner(config)
	if r.window, err = windowToInherit(config.Window); err != nil {
		return nil, err
	}
	defer r.window.Close()
	p := &Plugin{runner: r, Secrets: &r.secrets}
	p.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		VersionedPlugins: wire.Plugins(nil, config.Versions...),
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions:  wire.DialOptions(),
		StartTimeout:     24 * time.Hour, // ctx decides
		SkipHostEnv:      true,
		Logger:           hclog.NewNullLogger(),
		SyncStdout:       r.newRelay(),
		SyncStderr:       r.newRelay(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: sockets.Name()},
		RunnerFunc: func(_ hclog.Logger, cmd *exec.Cmd, _ string) (runner.Runner, error) {
			r.prepare(ctx, cmd.Env)
			return r, nil
		},
	})
	err = p.connect(ctx)
	r.stopWatching()
	if err != nil {
		p.Kill()
		return nil, p.explain(ctx, err, config.Versions)
	}
	return p, nil
}

func (p *Plugin) connect(ctx context.Context) error {
	protocol, err := p.client.Client()
	if err != nil {
		return err
	}
	p.Version, p.conn = p.client.NegotiatedVersion(), protocol.(*plugin.GRPCClient).Conn
	p.ConnectorClient = pb.NewConnectorClient(p.conn)
	_, err = p.Describe(ctx, &pb.DescribeRequest{})
	return err
}

// explain replaces go-plugin's account of a failed start with the real cause.
func (p *Plugin) explain(ctx context.Context, err error, offered []int) error {
	if p.runner.child == nil {
		return err
	}
	line := p.runner.firstLine()
	switch fields := strings.Split(line, "|"); {
	case len(fields) >= 4 && fields[0] == strconv.Itoa(plugin.CoreProtocolVersion):
		if version, bad := strconv.Atoi(fields[1]); bad == nil && !slices.Contains(offered, version) {
			return fmt.Errorf("it speaks contract version %d and this host speaks version %s; use a release of each that share a version",
				version, strings.Trim(strings.ReplaceAll(fmt.Sprint(offered), " ", " or "), "[]"))
		}
		err = fmt.Errorf("it failed after the handshake: %w", err)
	case line != "":
		err = fmt.Errorf("it printed %q to standard output before the handshake; a plugin must log to standard error", line)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = errors.New("it did not shake hands in time; check that it is a kvhost connector, or raise start_timeout")
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		err = fmt.Errorf("it ended before the handshake (%v); check that it is a kvhost connector", p.runner.cmd.ProcessState)
	}
	return p.runner.last.Explain(err)
}

// Attach connects to a plugin that somebody else started.
func Attach(socket string) (*Plugin, error) {
	// A target is a URL, in which a path's "%" or "#" would not stay text.
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	conn, err := grpc.NewClient("passthrough:///localhost",
		append(wire.DialOptions(), grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return nil, err
	}
	return &Plugin{ConnectorClient: pb.NewConnectorClient(conn), conn: conn, Secrets: &Secrets{}}, nil
}

// PID returns the process id, or 0 when attached.
func (p *Plugin) PID() int {
	if p.runner == nil {
		return 0
	}
	return p.runner.child.PID()
}

// Exited is closed when the process is gone. It is nil when attached.
func (p *Plugin) Exited() <-chan struct{} {
	if p.runner == nil {
		return nil
	}
	return p.runner.child.Done()
}

// ExitError waits for Exited and says how the process ended; nil for status 0.
func (p *Plugin) ExitError() error {
	if p.runner == nil {
		return nil
	}
	return p.runner.last.Explain(p.runner.child.Wait())
}

// Kill returns once the process and all that it started are gone. An attached
// plugin only loses its connection.
func (p *Plugin) Kill() {
	if p.runner != nil && p.runner.child != nil {
		p.runner.child.Kill()
		<-p.runner.child.Done()
	}
	p.Shutdown()
}

// Shutdown asks the process to exit, and kills it if it has not within two
// seconds. A frozen process never takes the request: call Kill at a deadline.
func (p *Plugin) Shutdown() {
	p.closed.Do(func() {
		if p.client != nil {
			p.client.Kill()
		}
		if p.conn != nil {
			_ = p.conn.Close()
		}
	})
}

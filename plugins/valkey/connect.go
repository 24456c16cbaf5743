package valkey

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/kvhost/kvhost/sdk"
)

// connect returns a client of the server, or of its cluster if it is part of one.
func (o options) connect(ctx context.Context, env sdk.Env) (redis.UniversalClient, error) {
	settings, err := o.settings(env)
	if err != nil {
		return nil, err
	}
	// Its errors reach the host's log with the calls that they fail.
	logging.Disable()
	if len(o.Nodes) == 0 {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		server := redis.NewClient(settings)
		// Unlike INFO and CLUSTER, HELLO needs no permission.
		hello, err := server.Do(ctx, "hello").Slice()
		if err != nil && !redis.HasErrorPrefix(err, "unknown command") {
			return nil, errors.Join(explain("connect to "+settings.Addr, classify(err)), server.Close())
		}
		if !slices.Contains(hello, any("cluster")) {
			return server, nil
		}
		_ = server.Close()
	}
	return redis.NewClusterClient(&redis.ClusterOptions{
		Addrs:                    append([]string{settings.Addr}, o.Nodes...),
		Username:                 settings.Username,
		Password:                 settings.Password,
		Protocol:                 settings.Protocol,
		Dialer:                   settings.Dialer,
		DialerRetries:            settings.DialerRetries,
		ContextTimeoutEnabled:    settings.ContextTimeoutEnabled,
		ReadTimeout:              settings.ReadTimeout,
		PoolSize:                 settings.PoolSize,
		MaintNotificationsConfig: settings.MaintNotificationsConfig,
	}), nil
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// recoveringAtOnce makes the first call after a server's restart work. Left alone, the client
// finds out that each pooled TLS connection has died by failing a chunk on it, and after many
// failed dials it tries only one a second. The host's circuit breaker spaces them already.
func recoveringAtOnce(dial dialer) dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			unused, _ := net.Pipe()
			// The client unwraps one layer.
			return failedDial{unused, fmt.Errorf("%w", err)}, nil
		}
		if secure, ok := conn.(*tls.Conn); ok {
			return tlsSocket{secure}, nil
		}
		return conn, nil
	}
}

// failedDial gives its error to the first command.
type failedDial struct {
	net.Conn
	err error
}

func (f failedDial) Read([]byte) (int, error)  { return 0, f.err }
func (f failedDial) Write([]byte) (int, error) { return 0, f.err }

// tlsSocket lets the client check an idle connection, as it does a plain one.
type tlsSocket struct{ *tls.Conn }

func (s tlsSocket) SyscallConn() (syscall.RawConn, error) {
	return s.NetConn().(syscall.Conn).SyscallConn()
}

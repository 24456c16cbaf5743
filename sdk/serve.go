package sdk

import (
	"context"
	"errors"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

const (
	listenVariable   = "KVHOST_PLUGIN_LISTEN"
	logLevelVariable = "KVHOST_PLUGIN_LOG_LEVEL"
)

// Serve runs the plugin until its host stops it. Call it from main, before
// anything is printed to standard output.
//
// To debug a plugin, start it yourself with KVHOST_PLUGIN_LISTEN set to the path
// of a Unix socket, and give the host that path as `connector.attach`.
func Serve(p Plugin) {
	socket := os.Getenv(listenVariable)
	logger := hclog.New(&hclog.LoggerOptions{
		Level:      hclog.LevelFromString(os.Getenv(logLevelVariable)),
		Output:     os.Stderr,
		JSONFormat: socket == "",
	})
	hclog.SetDefault(logger)
	s := &server{plugin: p, logger: logger}
	if socket != "" {
		if err := s.listen(socket); err != nil {
			logger.Error("cannot listen", "error", err)
			os.Exit(1)
		}
		return
	}
	LeaveStoppingToParent()
	go exitWithHost()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig:  wire.Handshake,
		VersionedPlugins: wire.Plugins(s, ContractVersion),
		GRPCServer:       wire.NewServer,
		Logger:           logger,
	})
}

// LeaveStoppingToParent makes SIGTERM and SIGINT do nothing. A service manager may send
// them to every process of a service at once, while the parent still has work for this
// one. [Serve] calls it. Programs that this one starts can be stopped as usual.
func LeaveStoppingToParent() { signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM) }

type server struct {
	pb.UnimplementedConnectorServer
	plugin Plugin
	logger hclog.Logger
}

func (s *server) Describe(context.Context, *pb.DescribeRequest) (*pb.Description, error) {
	return s.plugin.description, nil
}

// listen serves hosts that attach, until it is interrupted.
func (s *server) listen(socket string) error {
	removeStaleSocket(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	grpcServer := wire.NewServer(nil)
	pb.RegisterConnectorServer(grpcServer, s)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, grpcServer.Stop)
	s.logger.Info("waiting for a host; set connector.attach to this socket", "socket", socket)
	return grpcServer.Serve(listener)
}

// removeStaleSocket clears up after a debugger, which ends a plugin by killing it.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

// Package wire holds what both ends of the stream must agree on, beside the
// generated code.
package wire

import (
	"context"
	"math"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Handshake is the cookie by which a plugin knows that a host started it.
var Handshake = plugin.HandshakeConfig{MagicCookieKey: "KVHOST_PLUGIN", MagicCookieValue: "connector"}

const (
	// MessageBytes is the size past which a sender starts another message. It
	// keeps well under the 4 MB that gRPC libraries accept by default.
	MessageBytes = 1 << 20
	// flowWindow is fixed because gRPC's own tuning pings the peer after most messages.
	flowWindow = 8 << 20
)

// FlushedInOrder reports whether a call of an ordered batch, if it succeeds, is
// flushed before its reply.
func FlushedInOrder(op pb.Op) bool {
	return op == pb.Op_OP_LOAD || op == pb.Op_OP_STORE || op == pb.Op_OP_DELETE
}

// EncodeTenant leaves the zero label out.
func EncodeTenant(tenant [16]byte) []byte {
	if tenant == [16]byte{} {
		return nil
	}
	return tenant[:]
}

// DecodeTenant is the inverse of EncodeTenant.
func DecodeTenant(encoded []byte) (tenant [16]byte) {
	copy(tenant[:], encoded)
	return tenant
}

// NewServer makes the plugin's gRPC server.
func NewServer(options []grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(math.MaxInt32),
		grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow))...)
}

// DialOptions are the host's side of NewServer.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(256 << 20)),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow),
	}
}

// Plugins returns go-plugin's table for the given major versions. The host passes a nil server.
func Plugins(server pb.ConnectorServer, versions ...int) map[int]plugin.PluginSet {
	sets := map[int]plugin.PluginSet{}
	for _, version := range versions {
		sets[version] = plugin.PluginSet{"connector": grpcPlugin{server: server}}
	}
	return sets
}

type grpcPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	server pb.ConnectorServer
}

func (p grpcPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	pb.RegisterConnectorServer(s, p.server)
	return nil
}

func (grpcPlugin) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return pb.NewConnectorClient(conn), nil
}

package publisher

import (
	"net"
	"strings"
)

// resolve turns a ZeroMQ endpoint into the arguments for net.Listen or net.Dial. The host *
// is loopback, since events carry tokens and salts and no key guards them: that of
// serverAddress if it has one, and otherwise 127.0.0.1.
func resolve(endpoint, serverAddress string) (network, address string) {
	if path, isIPC := strings.CutPrefix(endpoint, "ipc://"); isIPC {
		return "unix", path
	}
	address = strings.TrimPrefix(endpoint, "tcp://")
	if port, ok := strings.CutPrefix(address, "*:"); ok {
		host, _, _ := net.SplitHostPort(serverAddress)
		if !net.ParseIP(host).IsLoopback() {
			host = "127.0.0.1"
		}
		address = net.JoinHostPort(host, port)
	}
	return "tcp", address
}

// binds reports whether a publisher listens at an endpoint. Otherwise, as in vLLM, it connects.
func binds(endpoint string) bool {
	network, address := resolve(endpoint, "")
	host, _, _ := net.SplitHostPort(address)
	return network == "unix" || isWildcard(endpoint) || net.ParseIP(host).IsUnspecified()
}

func isWildcard(endpoint string) bool { return strings.HasPrefix(endpoint, "tcp://*:") }

// narrowerThanServer reports whether routers that reach the server may not reach an endpoint.
func narrowerThanServer(endpoint, serverAddress string) bool {
	host, _, _ := net.SplitHostPort(serverAddress)
	return isWildcard(endpoint) && host != "localhost" && !net.ParseIP(host).IsLoopback()
}

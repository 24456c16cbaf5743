package publisher

import (
	"net"
	"strings"
)

// resolve turns a ZeroMQ endpoint into the arguments for net.Listen or net.Dial. The host *
// becomes that of serverAddress, so that events are exposed no more widely than the API.
func resolve(endpoint, serverAddress string) (network, address string) {
	if path, isIPC := strings.CutPrefix(endpoint, "ipc://"); isIPC {
		return "unix", path
	}
	address = strings.TrimPrefix(endpoint, "tcp://")
	if port, isWildcard := strings.CutPrefix(address, "*:"); isWildcard {
		host, _, _ := net.SplitHostPort(serverAddress)
		address = net.JoinHostPort(host, port)
	}
	return "tcp", address
}

// binds reports whether a publisher listens at an endpoint. Otherwise, as in vLLM, it connects.
func binds(endpoint string) bool {
	network, address := resolve(endpoint, "0.0.0.0:0")
	host, _, _ := net.SplitHostPort(address)
	return network == "unix" || net.ParseIP(host).IsUnspecified()
}

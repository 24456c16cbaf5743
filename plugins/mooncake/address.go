package mooncake

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
)

// reach finds out quickly whether the master listens, and returns the address
// that it sees this machine at.
func reach(ctx context.Context, s settings) (local string, err error) {
	if s.electsMaster() {
		return addressTowards(ctx, s.Master)
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", s.Master)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.TCPAddr).IP.String(), nil
}

// addressTowards returns this machine's address in a cluster whose master is elected by
// a service, as in etcd://host:2379. A pod's name would not resolve in other pods.
func addressTowards(ctx context.Context, service string) (string, error) {
	if given := os.Getenv(vllmAddressVariable); given != "" {
		return given, nil
	}
	_, endpoints, _ := strings.Cut(service, "://")
	for endpoint := range strings.FieldsFuncSeq(endpoints, func(r rune) bool { return strings.ContainsRune(";,/", r) }) {
		// This only chooses a route, and sends nothing.
		if conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "udp", endpoint); err == nil {
			local := conn.LocalAddr().(*net.UDPAddr).IP
			if _ = conn.Close(); !local.IsLoopback() {
				return local.String(), nil
			}
		}
	}
	addresses, err := net.InterfaceAddrs()
	for _, usable := range []func(net.IP) bool{net.IP.IsGlobalUnicast, net.IP.IsLoopback} {
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && usable(network.IP) {
				return network.IP.String(), nil
			}
		}
	}
	return "", errors.Join(errors.New("this machine has no address; set local_hostname"), err)
}

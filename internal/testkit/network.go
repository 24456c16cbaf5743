package testkit

import (
	"net"
	"slices"
)

// NetworkIsIsolated reports whether loopback is the only interface that is up, as under
// mk/without-network. Some outside servers listen on every interface.
func NetworkIsIsolated() bool {
	links, err := net.Interfaces()
	return err == nil && !slices.ContainsFunc(links, func(link net.Interface) bool {
		return link.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp
	})
}

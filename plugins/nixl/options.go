package nixl

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/machine"
)

type options struct {
	Library   sdk.Path      `json:"library" doc:"the directory that NIXL's wheel is installed in, or libnixl_capi.so itself"`
	Secret    string        `json:"secret" secret:"true" doc:"shared by all peers; at least 16 characters"`
	Listen    string        `json:"listen" doc:"the HOST:PORT on which peers ask for chunks"`
	Advertise string        `json:"advertise" doc:"the HOST:PORT by which peers know this host, if it is not listen"`
	Peers     []string      `json:"peers" doc:"the HOST:PORT of each host that a request may name; no other is dialled"`
	Memory    sdk.Size      `json:"memory" doc:"how much of this host's KV is kept for its peers and itself"`
	Lease     time.Duration `json:"lease" doc:"the longest that a peer's read keeps chunks in memory"`
}

// The port is that of the side channel of vLLM's NixlConnector, which firewalls know.
var defaults = options{Listen: "127.0.0.1:5600", Memory: 1 << 30, Lease: 30 * time.Second}

const shortestSecret = 16

func (o options) validate(env sdk.Env) error {
	var problems []error
	problem := func(format string, args ...any) { problems = append(problems, fmt.Errorf(format, args...)) }

	if len(o.Secret) < shortestSecret {
		problem("secret: needs at least %d characters; give all peers the same output of `openssl rand -hex 32`", shortestSecret)
	}
	for i, address := range o.Peers {
		if !isDialable(address) {
			problem("peers[%d]: %.80q is not one host's address; write HOST:PORT, as in 10.0.0.7:5600", i, address)
		}
	}
	if o.Advertise != "" && !isDialable(o.Advertise) {
		problem("advertise: %.80q is not one host's address; write HOST:PORT, as in 10.0.0.7:5600", o.Advertise)
	}
	if o.Lease <= 0 {
		problem("lease: %v leaves no time to read; write a duration, such as 30s", o.Lease)
	}
	if !env.Role.Stores() {
		if len(o.Peers) == 0 {
			env.Logger.Warn("a consumer without peers never has a hit; list the prefillers in peers")
		}
		return errors.Join(problems...)
	}

	switch host, _, ok := splitAddress(o.Listen); {
	case !ok:
		problem("listen: %.80q is not an address; write HOST:PORT, as in 0.0.0.0:5600", o.Listen)
	case isWildcard(host) && o.Advertise == "":
		problem("advertise: is needed, since listen names no one address; write the HOST:PORT that other hosts have in peers")
	}
	switch available, limitedBy := machine.AvailableMemory(); {
	case int64(o.Memory) > available:
		problem("memory: %v is more than the %d MiB available %s; lower it", o.Memory, available>>20, limitedBy)
	case int(o.Memory) < max(env.MaxValueBytes, 1):
		problem("memory: %v cannot hold one chunk, which takes %d bytes; raise it, or lower cache.chunk_tokens", o.Memory, env.MaxValueBytes)
	}
	return errors.Join(problems...)
}

// loopbackOnly reports whether no peer can be on another machine.
func (o options) loopbackOnly() bool {
	return !slices.ContainsFunc(append([]string{o.Listen}, o.Peers...), func(address string) bool {
		host, _, _ := splitAddress(address)
		ip, _ := netip.ParseAddr(host)
		return host != "localhost" && !ip.IsLoopback()
	})
}

var hostName = regexp.MustCompile(`^[a-z0-9_.-]{0,253}$`)

// splitAddress parses HOST:PORT, and gives each host one spelling. It resolves nothing.
func splitAddress(address string) (host string, port uint64, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, false
	}
	port, err = strconv.ParseUint(portText, 10, 16)
	if ip, notIP := netip.ParseAddr(host); notIP == nil {
		return ip.String(), port, err == nil
	}
	host = strings.ToLower(host)
	return host, port, err == nil && hostName.MatchString(host)
}

// canonical returns the spelling by which addresses are compared; empty for bad text.
func canonical(address string) string {
	host, port, ok := splitAddress(address)
	if !ok {
		return ""
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10))
}

func isDialable(address string) bool {
	host, port, ok := splitAddress(address)
	return ok && port != 0 && !isWildcard(host)
}

func isWildcard(host string) bool { return host == "" || host == "0.0.0.0" || host == "::" }

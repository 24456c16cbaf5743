// Package nixl is the connector that moves chunks from one host's memory to another's
// through NVIDIA's NIXL, for the hand-off from prefill to decode.
//
// A store keeps chunks in this process's memory, which is registered with NIXL. A load
// that names a peer goes like this:
//
//	reader                                     owner
//	asks for a lease on some keys     ─TLS─►   pins their values
//	                                  ◄─TLS─   their addresses, and its NIXL identity
//	reads them into staging buffers   ◄─NIXL─
//	copies those into the window
//	releases the lease                ─TLS─►   unpins them
//
// The staging buffers are there because a NIXL read cannot be cancelled; see read.go.
package nixl

import (
	"context"
	"errors"
	"fmt"

	"github.com/kvhost/kvhost/plugins/internal/memory"
	"github.com/kvhost/kvhost/plugins/nixl/internal/agent"
	"github.com/kvhost/kvhost/sdk"
)

// concurrency is how many loads and stores run at once.
const concurrency = 8

// Plugin returns the nixl connector.
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("nixl", "Keeps chunks in memory, and reads other hosts' memory through NIXL.", defaults, open)
}

func open(_ context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	if err := o.validate(env); err != nil {
		return nil, err
	}
	trust, err := newTrust(o.Secret)
	if err != nil {
		return nil, err
	}
	c := &connector{logger: env.Logger, peers: map[string]*peer{}}
	c.memory, err = newMemory(env, o)
	if err != nil {
		return nil, err
	}
	c.agent, err = startAgent(o)
	if err == nil && env.Role.Stores() {
		c.owner, err = c.startOwner(o, trust)
	}
	staging := &staging{agent: c.agent}
	if err == nil && env.Role.Loads() && len(o.Peers) > 0 {
		err = staging.prepare()
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	for _, address := range o.Peers {
		address = canonical(address)
		// Every host may have the same list.
		if address != c.Traits().PeerAddress {
			c.peers[address] = newPeer(address, trust, staging, env)
		}
	}
	return c, nil
}

func newMemory(env sdk.Env, o options) (*memory.Tier, error) {
	const page = 4096
	config := memory.Config{MaxValueBytes: max(env.MaxValueBytes, 1), Eviction: "lru", SpareBytes: page, Notify: env.Notify}
	if env.Role.Stores() {
		config.Bytes = int(o.Memory)
		// Room for the stores on their way in, and for values that are evicted while leased.
		config.SpareBytes = concurrency*(env.MaxValueBytes+page) + config.Bytes/8
	}
	tier, err := memory.New(config)
	if err != nil {
		return nil, fmt.Errorf("memory: %v could not be reserved: %w; lower it, or raise ulimit -v", o.Memory, err)
	}
	return tier, nil
}

func startAgent(o options) (*agent.Agent, error) {
	started, err := agent.Start(agent.Config{Library: string(o.Library), LoopbackOnly: o.loopbackOnly()})
	switch {
	case errors.Is(err, agent.ErrNoLibrary):
		return nil, fmt.Errorf("library: %w; run `pip install --no-deps --target DIR nixl-cu12==%s`, and set library to DIR", err, agent.Version)
	case err != nil:
		return nil, fmt.Errorf("%w; check UCX_TLS and UCX_NET_DEVICES, and see its own messages in the log", err)
	}
	return started, nil
}

func (c *connector) startOwner(o options, trust trust) (*owner, error) {
	identity, err := c.agent.Expose(c.memory.Mapping())
	if err != nil {
		return nil, fmt.Errorf("memory: %w; lower it, or raise ulimit -l", err)
	}
	return listen(o, trust, c.memory, identity, c.logger)
}

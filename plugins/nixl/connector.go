package nixl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/plugins/internal/memory"
	"github.com/kvhost/kvhost/plugins/nixl/internal/agent"
	"github.com/kvhost/kvhost/sdk"
)

// connector serves a call from its own memory, and the rest from the peer that it names.
type connector struct {
	logger hclog.Logger
	memory *memory.Tier
	agent  *agent.Agent
	// owner is nil in a consumer, which has nothing to lend.
	owner *owner
	// peers is keyed by canonical address, and never changes.
	peers            map[string]*peer
	unknownPeerCalls atomic.Int64
}

func (c *connector) Traits() sdk.Traits {
	traits := sdk.Traits{Concurrency: concurrency, ReadsPeers: true, Notices: true}
	if c.owner != nil {
		traits.PeerAddress = c.owner.address
	}
	return traits
}

func (c *connector) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	results, err := c.Locate(ctx, chunks)
	return sdk.Outcomes(results), err
}

func (c *connector) Locate(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	results := lookUp(c.memory, chunks)
	c.askPeer(ctx, chunks, results, sdk.Hit, (*peer).lookup)
	return results, nil
}

// lookUp also counts as a use, which keeps a hit in memory for the load that follows.
func lookUp(tier *memory.Tier, chunks []sdk.Chunk) []sdk.Result {
	results := slices.Repeat([]sdk.Result{{Outcome: sdk.Miss}}, len(chunks))
	tier.Begin(chunks)
	tier.Lookup(chunks, results)
	return results
}

func (c *connector) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	results := make([]sdk.Result, len(chunks))
	visit := c.memory.Begin(chunks)
	for i, chunk := range chunks {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		results[i].Outcome = c.memory.Load(visit, chunk)
		if results[i].Outcome == sdk.Loaded {
			results[i].Source = memory.Source
		}
	}
	c.askPeer(ctx, chunks, results, sdk.Loaded, (*peer).load)
	return results, ctx.Err()
}

// askPeer asks the named peer for the chunks whose outcome is not yet the wanted one.
func (c *connector) askPeer(
	ctx context.Context, chunks []sdk.Chunk, results []sdk.Result, wanted sdk.Outcome,
	ask func(*peer, context.Context, []sdk.Chunk) []bool,
) {
	var lacking []sdk.Chunk
	var indexes []int
	for i, result := range results {
		if result.Outcome != wanted {
			lacking = append(lacking, chunks[i])
			indexes = append(indexes, i)
		}
	}
	if len(lacking) == 0 {
		return
	}
	p := c.choosePeer(lacking[0].Peer)
	if p == nil {
		return
	}
	for n, found := range ask(p, ctx, lacking) {
		if found {
			results[indexes[n]] = sdk.Result{Outcome: wanted, Source: p.source}
		}
	}
}

// choosePeer is the only use of a call's peer, which is a request's text.
func (c *connector) choosePeer(name string) *peer {
	address := canonical(name)
	if p := c.peers[address]; p != nil {
		return p
	}
	if name == "" || address != "" && address == c.Traits().PeerAddress {
		return nil
	}
	// Ever fewer are logged, since any client can cause them.
	if calls := c.unknownPeerCalls.Add(1); bits.OnesCount64(uint64(calls)) == 1 {
		c.logger.Warn("a request names a peer that is not in peers, so its prompt is computed", "peer", fmt.Sprintf("%.80q", name), "calls", calls)
	}
	return nil
}

func (c *connector) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Declined}, len(chunks))
	visit := c.memory.Begin(chunks)
	for i, chunk := range chunks {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if value := c.memory.Store(visit, chunk); value != nil {
			value.Release()
			outcomes[i] = sdk.Stored
		}
	}
	return outcomes, nil
}

// Delete reaches peers too: a bad value heals only if it is dropped at its source.
func (c *connector) Delete(ctx context.Context, keys []sdk.Key) error {
	c.memory.Delete(keys)
	var peers sync.WaitGroup
	for _, p := range c.peers {
		peers.Go(func() { p.delete(ctx, keys) })
	}
	peers.Wait()
	return nil
}

// Reset empties this host's memory. Its peers' is theirs to reset.
func (c *connector) Reset(context.Context) error {
	c.memory.Reset()
	return nil
}

func (c *connector) DropTenant(_ context.Context, tenant sdk.Tenant) error {
	c.memory.DropTenant(tenant)
	return nil
}

// Health shows what the calls hide: a peer that fails is only a miss.
func (c *connector) Health() (all []sdk.Health) {
	if c.owner != nil {
		all = append(all, c.owner.monitor.Health())
	}
	for _, address := range slices.Sorted(maps.Keys(c.peers)) {
		health := c.peers[address].monitor.Health()
		health.Source = c.peers[address].source
		all = append(all, health)
	}
	return all
}

func (c *connector) Stats(context.Context) ([]sdk.Stat, error) {
	stats := []sdk.Stat{{Name: "unknown_peer_calls", Value: c.unknownPeerCalls.Load()}}
	if c.owner != nil {
		stats = slices.Concat(stats, c.owner.stats(), c.memory.Stats())
	}
	for _, address := range slices.Sorted(maps.Keys(c.peers)) {
		stats = append(stats, c.peers[address].stats()...)
	}
	return stats, nil
}

func (c *connector) Close() error {
	if c.owner != nil {
		c.owner.close()
	}
	for _, p := range c.peers {
		p.transport.CloseIdleConnections()
	}
	if c.agent != nil {
		switch err := c.agent.Close(); {
		case errors.Is(err, agent.ErrReading):
			return nil // The memory stays mapped until the process ends, which it is about to.
		case err != nil:
			return err
		}
	}
	return c.memory.Close()
}

// Package publisher sends KV events as vLLM does: msgpack from a ZeroMQ PUB socket, with a
// ROUTER socket that replays recent batches. Each peer has goroutines of its own and no
// queue but the shared history, so one that stalls costs only itself, and no memory.
package publisher

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kvevents"
	"github.com/kvhost/kvhost/sdk"
)

// linger is how long Close lets subscribers take the last batches.
const linger = time.Second

// Publisher is safe for concurrent use.
type Publisher struct {
	settings config.KVEvents
	topic    []byte
	logger   hclog.Logger
	history  history
	// highWaterMark is how many batches a subscriber may fall behind.
	highWaterMark int
	takeSnapshot  atomic.Pointer[func() error]

	// ctx ends every listener and connection. Before it, closing tells subscribers to
	// leave once they have everything.
	ctx     context.Context
	stop    context.CancelFunc
	closing chan struct{}
	running sync.WaitGroup

	subscribers, skipped, failures atomic.Int64
}

// Counts is what a publisher has done so far.
type Counts struct {
	Batches, Subscribers int64
	// Skipped sums the batches that each subscriber missed by falling behind.
	Skipped int64
}

// Open starts listening, or connecting. In an endpoint, * stands for loopback.
func Open(settings config.KVEvents, serverAddress string, blockTokens sdk.Tokens, logger hclog.Logger) (*Publisher, error) {
	p := &Publisher{
		settings: settings, topic: []byte(settings.Topic), logger: logger.Named("kv_events"),
		highWaterMark: settings.HighWaterMark, closing: make(chan struct{}),
	}
	if narrowerThanServer(settings.Endpoint, serverAddress) || narrowerThanServer(settings.ReplayEndpoint, serverAddress) {
		p.logger.Warn("* listens on loopback only, since events carry tokens and salts; for routers on other machines, write tcp://0.0.0.0:PORT")
	}
	if p.highWaterMark == 0 {
		p.highWaterMark = math.MaxInt // As in ZeroMQ.
	}
	p.history = history{
		mostBatches: max(settings.BufferSteps, p.highWaterMark),
		mostBytes:   historyBytes(settings.TierBlocks, blockTokens),
		grown:       make(chan struct{}),
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	if err := p.start(serverAddress); err != nil {
		p.stop()
		p.running.Wait()
		return nil, err
	}
	return p, nil
}

// historyBytes has room for the greatest burst: after a reset, both of the connector's
// media are announced again at once.
func historyBytes(tierBlocks sdk.Blocks, blockTokens sdk.Tokens) int {
	const least, bytesPerHash, bytesPerToken = 16 << 20, 9, 5
	return least + 2*int(tierBlocks)*(bytesPerHash+bytesPerToken*int(blockTokens))
}

func (p *Publisher) start(serverAddress string) error {
	events := socket{Publisher: p, kind: "PUB", serve: p.feed}
	if endpoint := p.settings.Endpoint; !binds(endpoint) {
		p.running.Go(func() { events.connect(endpoint) })
	} else if err := events.bind(endpoint, serverAddress); err != nil {
		return fmt.Errorf("kv_events.endpoint: %w", err)
	}
	if p.settings.ReplayEndpoint == "" {
		return nil
	}
	replays := socket{Publisher: p, kind: "ROUTER", serve: p.replay}
	if err := replays.bind(p.settings.ReplayEndpoint, serverAddress); err != nil {
		return fmt.Errorf("kv_events.replay_endpoint: %w", err)
	}
	return nil
}

// Publish waits for nobody.
//
// Events that begin with AllBlocksCleared make the history needless, so its tokens and salts
// are erased. Its batches stay, empty: llm-d takes a replay with a gap for a failure.
func (p *Publisher) Publish(events []kvevents.Event) {
	if len(events) > 0 && events[0].Kind == kvevents.AllBlocksCleared {
		p.history.overwrite(emptyBatch())
	}
	for len(events) > 0 {
		var batch []byte
		batch, events = encodeBatch(events, time.Now(), batchBytes)
		p.history.add(batch)
	}
}

// Counts returns the current figures.
func (p *Publisher) Counts() Counts {
	batches, _ := p.history.next()
	return Counts{Batches: int64(batches), Subscribers: p.subscribers.Load(), Skipped: p.skipped.Load()}
}

// Close tells subscribers that all blocks are gone, since some would otherwise go on
// sending requests here, and hangs up.
func (p *Publisher) Close() {
	p.Publish([]kvevents.Event{{Kind: kvevents.AllBlocksCleared}})
	close(p.closing)
	for giveUp := time.Now().Add(linger); p.subscribers.Load() > 0 && time.Now().Before(giveUp); {
		time.Sleep(linger / 100)
	}
	p.stop()
	p.running.Wait()
}

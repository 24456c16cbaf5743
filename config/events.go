package config

import (
	"net"
	"strconv"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// KVEvents is vLLM's KVEventsConfig: whether and where `kvhost serve` tells routers what it holds.
type KVEvents struct {
	// Enable is vLLM's switch, which Publisher may override; see [KVEvents.Enabled].
	Enable bool
	// Publisher is "zmq" or "null".
	Publisher string
	// Endpoint is where events go out. ReplayEndpoint, if not empty, is bound for replays.
	// Both are as ZeroMQ writes them: tcp://HOST:PORT or ipc://PATH.
	Endpoint, ReplayEndpoint string
	Topic                    string
	// BufferSteps is how many batches can be replayed.
	BufferSteps int
	// HighWaterMark is how many batches a subscriber may fall behind; 0 sets no limit.
	HighWaterMark int
	// MaxQueueSize is taken for vLLM's sake, and changes nothing.
	MaxQueueSize int
	// TierBlocks is how many blocks beyond the pool's are kept track of.
	TierBlocks sdk.Blocks
}

// Enabled reports whether events are published.
func (e KVEvents) Enabled() bool { return e.Enable && e.Publisher != "null" }

type kvEventsSettings struct {
	Enable         bool       `json:"enable_kv_cache_events"`
	Publisher      string     `json:"publisher" oneof:"zmq null"`
	Endpoint       string     `json:"endpoint"`
	ReplayEndpoint string     `json:"replay_endpoint"`
	Topic          string     `json:"topic"`
	BufferSteps    int        `json:"buffer_steps"`
	HighWaterMark  int        `json:"hwm"`
	MaxQueueSize   int        `json:"max_queue_size"`
	TierBlocks     sdk.Blocks `json:"tier_blocks"`
}

var defaultKVEvents = kvEventsSettings{
	Publisher: "zmq", Endpoint: "tcp://*:5557", BufferSteps: 10_000, HighWaterMark: 100_000, MaxQueueSize: 100_000, TierBlocks: 1 << 18,
}

// printable is nil if nothing was set.
func (e KVEvents) printable() any {
	if kvEventsSettings(e) == defaultKVEvents {
		return nil
	}
	return kvEventsSettings(e)
}

func (v *validator) kvEvents(e KVEvents) {
	const maxBatches = 1 << 24
	v.endpoint("kv_events.endpoint", e.Endpoint)
	if e.ReplayEndpoint != "" {
		v.endpoint("kv_events.replay_endpoint", e.ReplayEndpoint)
	}
	if len(e.Topic) > maxNameBytes {
		v.fail("kv_events.topic", "has %d bytes; use at most %d", len(e.Topic), maxNameBytes)
	}
	inRange(v, "kv_events.buffer_steps", e.BufferSteps, 1, maxBatches)
	inRange(v, "kv_events.hwm", e.HighWaterMark, 0, maxBatches)
	inRange(v, "kv_events.tier_blocks", e.TierBlocks, 0, maxBlocks)
}

func (v *validator) endpoint(key, endpoint string) {
	scheme, address, _ := strings.Cut(endpoint, "://")
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	isTCP := scheme == "tcp" && host != "" && err == nil && number > 0
	isIPC := scheme == "ipc" && address != ""
	if !isTCP && !isIPC {
		v.fail(key, "%q is not an endpoint; write tcp://*:PORT, tcp://HOST:PORT or ipc://PATH, with a port from 1 to 65535", endpoint)
	}
}

package config

import (
	"encoding/hex"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// The limits lie far beyond any real deployment. They turn a slip of the finger
// into a message, and keep every product of settings inside an int.
const (
	maxNameBytes     = 1024
	maxGroups        = 64
	maxChunkTokens   = 1 << 20
	maxBlocks        = 1 << 24
	maxTokens        = 1 << 24
	maxSeqs          = 1 << 16
	maxBytesPerToken = 16 << 20
	maxChunkBytes    = 1 << 30
	maxPoolBytes     = 1 << 40
	maxThreads       = 512
	maxLayers        = 1 << 16
	maxQueued        = 1 << 16
	maxBodyBytes     = 1 << 30
	maxWait          = 24 * time.Hour
	maxMicros        = 60e6
)

type problem struct{ key, message string }

type validator struct{ problems []problem }

func (v *validator) fail(key, format string, args ...any) {
	v.problems = append(v.problems, problem{key, fmt.Sprintf(format, args...)})
}

// inRange reports whether value lies in [least, most], and fails key if not.
func inRange[T ~int | ~int64 | ~float64](v *validator, key string, value, least, most T) bool {
	if value < least || value > most {
		v.fail(key, "%v is out of range; use %v to %v", value, least, most)
		return false
	}
	return true
}

// validate checks ranges, and how the settings relate.
func validate(s settings) []problem {
	v := &validator{}
	c := s.config()
	v.name("model.name", c.Model.Name)
	v.name("cache.namespace", c.Cache.Namespace)
	sized := v.cache(c.Cache)
	if n := len(c.Model.Groups); n < 1 || n > maxGroups {
		v.fail("model.groups", "has %d groups; give 1 to %d", n, maxGroups)
	} else {
		for i, group := range c.Model.Groups {
			key := fmt.Sprintf("model.groups[%d]", i)
			if v.groupKind(key, s.Model.Groups[i]) && sized {
				v.groupSize(key, group, c.Cache)
			}
		}
	}
	inRange(v, "scheduler.max_num_seqs", c.Scheduler.MaxNumSeqs, 1, maxSeqs)
	inRange(v, "scheduler.max_num_batched_tokens", c.Scheduler.MaxNumBatchedTokens, 1, maxTokens)
	inRange(v, "scheduler.max_model_len", c.Scheduler.MaxModelLen, 2, maxTokens)
	v.connector(c.Connector)
	v.llama(c.Llama)
	v.server(c.Server)
	v.secrets(c)
	v.kvEvents(c.KVEvents)
	inRange(v, "replay.step_micros", c.Replay.StepMicros, 0, maxMicros)
	inRange(v, "replay.token_micros", c.Replay.TokenMicros, 0, maxMicros)
	inRange(v, "replay.load_token_micros", c.Replay.LoadTokenMicros, 0, maxMicros)
	inRange(v, "replay.link_latency_micros", c.Replay.LinkLatencyMicros, 0, maxMicros)
	return v.problems
}

func (v *validator) name(key, name string) {
	if name == "" || len(name) > maxNameBytes {
		v.fail(key, "must have 1 to %d bytes, not %d", maxNameBytes, len(name))
	}
}

// cache reports whether the sizes are sound enough to check groups against.
func (v *validator) cache(c Cache) bool {
	blocks := inRange(v, "cache.blocks", c.Blocks, 1, maxBlocks)
	block := inRange(v, "cache.block_tokens", c.BlockTokens, 1, maxChunkTokens)
	chunk := inRange(v, "cache.chunk_tokens", c.ChunkTokens, 1, maxChunkTokens)
	if interval := sdk.Tokens(c.Retention); interval > 0 && inRange(v, "cache.retention_interval", interval, 0, maxTokens) && chunk {
		v.multiple("cache.retention_interval", interval, "cache.chunk_tokens", c.ChunkTokens)
	}
	return block && chunk && v.multiple("cache.chunk_tokens", c.ChunkTokens, "cache.block_tokens", c.BlockTokens) && blocks
}

func (v *validator) multiple(key string, value sdk.Tokens, unitKey string, unit sdk.Tokens) bool {
	below := value / unit * unit
	if below == value {
		return true
	}
	nearest := fmt.Sprint(below + unit)
	if below > 0 {
		nearest = fmt.Sprint(below, " or ", nearest)
	}
	v.fail(key, "%d is not a multiple of %s (%d); use %s", value, unitKey, unit, nearest)
	return false
}

// groupKind reports whether the group has the keys that its kind takes.
func (v *validator) groupKind(key string, g groupSettings) bool {
	before := len(v.problems)
	switch {
	case g.Kind == "":
		v.fail(key+".kind", "is missing; use full, sliding_window or recurrent")
	case g.Kind == sdk.SlidingWindow && g.Window == nil:
		v.fail(key+".window", "is missing; give the window's length in tokens")
	case g.Kind == sdk.SlidingWindow:
		inRange(v, key+".window", *g.Window, 2, maxTokens)
	case g.Window != nil:
		v.fail(key+".window", "does not apply to a %s group; remove it, or use the kind sliding_window", g.Kind)
	}
	switch {
	case g.Kind == sdk.Recurrent && g.BytesPerToken != nil:
		v.fail(key+".bytes_per_token", "does not apply to a recurrent group; use state_bytes")
	case g.Kind != sdk.Recurrent && g.Kind != "" && g.StateBytes != nil:
		v.fail(key+".state_bytes", "does not apply to a %s group; use bytes_per_token", g.Kind)
	}
	return len(v.problems) == before
}

func (v *validator) groupSize(key string, g Group, c Cache) {
	if inRange(v, key+".block_tokens", g.BlockTokens, 1, maxChunkTokens) && c.ChunkTokens%g.BlockTokens != 0 {
		v.fail(key+".block_tokens", "%d does not divide cache.chunk_tokens (%d); make the chunk a multiple of it", g.BlockTokens, c.ChunkTokens)
	}
	if g.Kind == sdk.Recurrent {
		inRange(v, key+".state_bytes", sdk.Size(g.StateBytes), 1, maxChunkBytes)
		return
	}
	perToken := sdk.Size(g.BytesPerToken)
	if !inRange(v, key+".bytes_per_token", perToken, 1, maxBytesPerToken) {
		return
	}
	if chunk := perToken * sdk.Size(c.ChunkTokens); chunk > maxChunkBytes {
		v.fail(key+".bytes_per_token", "makes a chunk of %v, past the limit of %v; lower it or cache.chunk_tokens", chunk, sdk.Size(maxChunkBytes))
	} else if pool := perToken * sdk.Size(c.BlockTokens) * sdk.Size(c.Blocks); pool > maxPoolBytes {
		v.fail(key+".bytes_per_token", "makes a pool of %v, past the limit of %v; lower it or cache.blocks", pool, sdk.Size(maxPoolBytes))
	}
}

func (v *validator) connector(c Connector) {
	inRange(v, "connector.window", c.Window, 0, maxPoolBytes)
	if strings.Contains(c.Name, "/") {
		v.fail("connector.name", "%q is a path; give it as connector.path", c.Name)
	}
	if c.Path != "" && c.Attach != "" {
		v.fail("connector.attach", "cannot be combined with connector.path; remove one")
	}
	if digest, err := hex.DecodeString(c.SHA256); c.SHA256 != "" && (err != nil || len(digest) != 32) {
		v.fail("connector.sha256", "must be 64 hexadecimal digits, as sha256sum prints them")
	}
}

func (v *validator) llama(l Llama) {
	inRange(v, "llama.threads", l.Threads, 0, maxThreads)
	inRange(v, "llama.gpu_layers", l.GPULayers, -1, maxLayers)
	inRange(v, "llama.start_timeout", l.StartTimeout, time.Millisecond, maxWait)
	inRange(v, "llama.step_timeout", l.StepTimeout, time.Millisecond, maxWait)
}

func (v *validator) server(s Server) {
	_, port, _ := net.SplitHostPort(s.Listen)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		v.fail("server.listen", "%q is not an address; write HOST:PORT, such as 127.0.0.1:8000", s.Listen)
	}
	inRange(v, "server.max_body", s.MaxBody, 1, maxBodyBytes)
	inRange(v, "server.max_queued", s.MaxQueued, 0, maxQueued)
	inRange(v, "server.drain_timeout", s.DrainTimeout, 0, maxWait)
	inRange(v, "server.stall_timeout", s.StallTimeout, time.Millisecond, maxWait)
}

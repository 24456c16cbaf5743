package plan

import (
	"strings"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
)

// adoptMeasured takes from a recording whatever the user has not said, and tells what that was.
func (o *Options) adoptMeasured() (assumptions []string) {
	m := o.Measured
	if m == nil {
		return nil
	}
	c, defaults := &o.Config, config.Default()
	var adopted []string
	adopts := func(what string, applies bool) bool {
		if applies {
			adopted = append(adopted, what)
		}
		return applies
	}
	if adopts("the size of the KV", !o.InBytes && m.KVBytesPerToken > 0) {
		o.SetModel(FullAttention(m.KVBytesPerToken))
	}
	if blocks := sdk.Blocks(sdk.Tokens(m.LocalTokens) / c.Cache.BlockTokens); adopts("the local pool", c.Cache.Blocks == defaults.Cache.Blocks && blocks > 0) {
		c.Cache.Blocks = blocks
	}
	// A hybrid model's groups have been laid out for the configured chunk.
	chunk := sdk.Tokens(m.ChunkTokens)
	if adopts("the chunk", c.Cache.ChunkTokens == defaults.Cache.ChunkTokens && len(c.Model.Groups) == 1 && c.Model.Groups[0].Kind == sdk.Full &&
		chunk > 0 && chunk%c.Model.Groups[0].BlockTokens == 0 && chunk%c.Cache.BlockTokens == 0) {
		c.Cache.ChunkTokens = chunk
	}
	if !o.InBytes {
		return describeAdopted(adopted)
	}
	if adopts("the prefill rate", o.prefillRate() == 0 && m.PrefillTokensPerSecond >= 1) {
		o.Speeds.PrefillRate = m.PrefillTokensPerSecond
	}
	if adopts("the time of a step", c.Replay.StepMicros == defaults.Replay.StepMicros && m.StepSeconds > 0) {
		c.Replay.StepMicros = m.StepSeconds * 1e6
	}
	if adopts("the bandwidth", o.Speeds.Bench == nil && o.Speeds.Bandwidth == 0 && m.LinkBytesPerSecond >= leastBandwidth) {
		o.Speeds.Bandwidth = float64(m.LinkBytesPerSecond)
	}
	if adopts("the latency", o.Speeds.Bench == nil && o.Speeds.Latency == 0 && m.LinkLatencySeconds > 0) {
		o.Speeds.Latency = time.Duration(m.LinkLatencySeconds * float64(time.Second))
	}
	return describeAdopted(adopted)
}

func describeAdopted(adopted []string) []string {
	if len(adopted) == 0 {
		return nil
	}
	return []string{"these are as the recording measured them: " + strings.Join(adopted, ", ")}
}

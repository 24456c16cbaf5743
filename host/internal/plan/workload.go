package plan

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/trace"
	"github.com/kvhost/kvhost/sdk"
)

// scaledBlock returns the tokens of a block in the scaled trace: two, so that a prompt
// can end inside one. Where tails are kept, it also matters in which half it ends.
func scaledBlock(layout *kv.Layout) sdk.Tokens {
	if layout.KeepsTails {
		return 3
	}
	return 2
}

// maxBlocks bounds the ids of a trace and the blocks of its scaled copy, at 30 bytes
// or so for each.
const maxBlocks = 1 << 28

// workload is a scaled-down trace. What is hit depends on which blocks are equal,
// not on how long they are, so each grain of true tokens becomes one short block.
type workload struct {
	name    string
	records []trace.Record
	// A block of the scaled trace stands for a grain of the true one.
	grain, block sdk.Tokens
	// nextUse has an entry for each whole block of each prompt, in order: the entry
	// at which it is next used, if that use can be a hit, or else never.
	nextUse []int32
	// partHits is the most tokens that could be hit in parts of blocks, as the true
	// pool can and the scaled one cannot.
	partHits int64

	// These describe the true trace. Skipped requests count nowhere else.
	tokensPerID, skipped                       int
	promptTokens, outputTokens, distinctTokens int64
}

func readAll(ctx context.Context, o Options) ([]trace.Record, error) {
	var records []trace.Record
	read := func() error {
		for ids := 0; ctx.Err() == nil && (o.Limit == 0 || len(records) < o.Limit); {
			r, err := o.Source.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			if ids += len(r.HashIDs); ids > maxBlocks {
				return tooLong(o.TraceName)
			}
			records = append(records, r)
		}
		return ctx.Err()
	}
	// The source may block, and an interrupt must not wait for it.
	ended := make(chan error, 1)
	go func() { ended <- read() }()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-ended:
		return records, err
	}
}

func tooLong(name string) error {
	return fmt.Errorf("%s: has more than the %d blocks that a plan can hold; take a part of it with --limit", name, maxBlocks)
}

// newWorkload keeps the requests that a replay would run.
func newWorkload(o Options, records []trace.Record) (*workload, error) {
	w := &workload{name: o.TraceName, records: records[:0]}
	layout := kv.NewLayout(o.Config)
	var firstRefusal error
	for _, r := range records {
		r.OutputLength = max(r.OutputLength, 1)
		if err := scheduler.Fits(o.Config.Scheduler, layout, sdk.Tokens(r.InputLength), sdk.Tokens(r.OutputLength)); err != nil {
			if w.skipped++; w.skipped == 1 {
				firstRefusal = fmt.Errorf("line %d: %w", r.Line, err)
			}
			continue
		}
		if len(r.HashIDs) > 1 || w.tokensPerID == 0 {
			w.tokensPerID = r.TokensPerID
		}
		w.records = append(w.records, r)
		w.promptTokens += int64(r.InputLength)
		w.outputTokens += int64(r.OutputLength)
	}
	switch {
	case len(w.records) == 0 && w.skipped == 0:
		return nil, fmt.Errorf("%s: holds no requests", o.TraceName)
	case len(w.records) == 0:
		return nil, fmt.Errorf("%s: no request can run; %w", o.TraceName, firstRefusal)
	case w.skipped > 0:
		o.Logger.Warn("requests that cannot run are left out", "requests", w.skipped, "first", firstRefusal)
	}
	return w, nil
}

// longestGrain keeps the one block of a prompt that is blurred, its last, a small part of it.
func (w *workload) longestGrain() sdk.Tokens {
	const leastBlocksInPrompt = 16
	return sdk.Tokens(w.promptTokens / int64(len(w.records)) / leastBlocksInPrompt)
}

// chunkTokens widens the default chunk to one of the trace's ids. A trace does not
// say where inside an id two prompts part, so shorter chunks would only cost time.
func (w *workload) chunkTokens(c config.Config) sdk.Tokens {
	chunk, id := c.Cache.ChunkTokens, sdk.Tokens(w.tokensPerID)
	if chunk == config.Default().Cache.ChunkTokens && id%chunk == 0 && id <= w.longestGrain() && sdk.Tokens(max(c.Cache.Retention, 0))%id == 0 {
		return id
	}
	return chunk
}

// chooseGrain returns the longest block that keeps apart all that the cache tells
// apart: chunks, ids, windows and tails.
func (w *workload) chooseGrain(layout *kv.Layout) sdk.Tokens {
	if layout.KeepsTails {
		return layout.HitAlignment
	}
	for grain := min(layout.ChunkTokens, kv.RoundDown(w.longestGrain(), layout.HitAlignment)); grain > layout.HitAlignment; grain -= layout.HitAlignment {
		divides := layout.ChunkTokens%grain == 0 && sdk.Tokens(w.tokensPerID)%grain == 0
		for _, g := range layout.Groups {
			divides = divides && roundUp(max(g.Window-1, 0), layout.HitAlignment)%grain == 0
		}
		if divides {
			return grain
		}
	}
	return layout.HitAlignment
}

const never = -1

// shrink turns the records into scaled ones, and notes when each block returns.
func (w *workload) shrink(layout *kv.Layout) error {
	if w.grain = w.chooseGrain(layout); w.promptTokens/int64(w.grain) > maxBlocks {
		return tooLong(w.name)
	}
	w.block = scaledBlock(layout)
	block := int(w.block)
	grain, lastUse, longestPart := int(w.grain), map[uint64]int32{}, map[uint64]sdk.Tokens{}
	for i, r := range w.records {
		names, whole := blockNames(r, grain), r.InputLength/grain
		// A prompt's last token is always computed, and with it its last true
		// block. That is the scaled prompt's last block only if the two are as long.
		length := whole * block
		if r.InputLength%grain != 0 || w.grain > layout.HitAlignment {
			length++
		}
		if layout.KeepsTails && layout.NextTurnHit(sdk.Tokens(r.InputLength)) == sdk.Tokens(whole*grain) {
			length++
		}
		for j, name := range names[:whole] {
			if last, seen := lastUse[name]; !seen {
				w.partHits += int64(kv.RoundDown(longestPart[name], layout.HitAlignment))
			} else if (j+1)*block < length {
				w.nextUse[last] = int32(len(w.nextUse))
			}
			lastUse[name], w.nextUse = int32(len(w.nextUse)), append(w.nextUse, never)
		}
		if name, part := names[whole], sdk.Tokens(r.InputLength%grain); part > 0 && w.grain > layout.HitAlignment {
			known := longestPart[name]
			if _, seen := lastUse[name]; seen {
				known = w.grain
			}
			w.partHits += int64(kv.RoundDown(min(part-1, known), layout.HitAlignment))
			longestPart[name] = max(longestPart[name], part)
		}
		output := max((r.InputLength+r.OutputLength)*block/grain-length, 1)
		w.records[i] = trace.Record{Line: r.Line, Timestamp: r.Timestamp, InputLength: length, OutputLength: output, HashIDs: names, TokensPerID: block}
	}
	w.distinctTokens = int64(len(lastUse)) * int64(grain)
	return nil
}

// blockNames names each whole block of a prompt after all the ids up to its end,
// and then whatever is left.
func blockNames(r trace.Record, grain int) []uint64 {
	names := make([]uint64, r.InputLength/grain+1)
	var name uint64
	for block := range names {
		end := min((block+1)*grain, r.InputLength)
		for _, id := range r.HashIDs[min(block*grain, end-1)/r.TokensPerID : (end-1)/r.TokensPerID+1] {
			var text [8]byte
			binary.LittleEndian.PutUint64(text[:], id)
			name = xxh3.HashSeed(text[:], name)
		}
		names[block] = name
	}
	return names
}

func (w *workload) trueTokens(scaled int64) int64 { return scaled / int64(w.block) * int64(w.grain) }

func (w *workload) ratio(hitTokens int64) float64 {
	return float64(hitTokens) / float64(w.promptTokens)
}

// span is the time from the first arrival to the last.
func (w *workload) span() (span time.Duration) {
	for _, r := range w.records {
		span = max(span, r.Timestamp-w.records[0].Timestamp)
	}
	return span
}

func (w *workload) source() trace.Source { return &cursor{w.records} }

type cursor struct{ records []trace.Record }

func (c *cursor) Next() (next trace.Record, err error) {
	if len(c.records) == 0 {
		return next, io.EOF
	}
	next, c.records = c.records[0], c.records[1:]
	return next, nil
}

func roundUp(n, unit sdk.Tokens) sdk.Tokens { return kv.RoundDown(n+unit-1, unit) }

//go:build llama

package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/host/internal/engine/llama/stream"
	"github.com/kvhost/kvhost/sdk"
)

// cellsPerCopy bounds the buffer. Each copy scans all cells, so it is not much less.
const cellsPerCopy = 256

// runner computes steps, and copies KV between llama.cpp's cells and the pools.
type runner struct {
	*context
	*shape
	pools []byte
	// scratch is the sequence that ranges pass through: llama.cpp saves and restores only whole sequences.
	scratch int
	buffer  []byte
	// padding is nil if batches are never padded.
	padding *padding
	// ends lists the tokens that end a reply.
	ends []kv.Token
}

func newRunner(m *model, s *shape, load protocol.Load, start protocol.Start) (*runner, error) {
	pools, err := mapFile(start.PoolsPath)
	if err != nil {
		return nil, fmt.Errorf("mapping the pools: %w", err)
	}
	c, err := newContext(m, load, start.Cells+tileTokens, start.Slots+1, max(start.BatchTokens, tileTokens))
	return &runner{context: c, shape: s, pools: pools, scratch: start.Slots, padding: newPadding(m, s, load), ends: m.endTokens()}, err
}

func (r *runner) step(step protocol.Step) ([]engine.Sample, error) {
	for _, seq := range step.Freed {
		r.empty(seq)
	}
	for _, w := range step.Work {
		if err := r.resume(w); err != nil {
			return nil, err
		}
	}
	logits, err := r.compute(step.Work)
	if err != nil {
		return nil, err
	}
	samples := make([]engine.Sample, len(step.Work))
	for i, w := range step.Work {
		if w.Samples {
			samples[i] = w.Sampling.Sample(logits[i], sdk.Tokens(w.From+len(w.Tokens)), r.ends)
		}
		if err := errors.Join(r.saveCells(w), r.saveState(w)); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

func (r *runner) compute(works []protocol.Work) ([][]float32, error) {
	if r.padding != nil {
		if filled := r.padding.fill(works, r.scratch); len(filled) > len(works) {
			defer r.empty(r.scratch)
			works = filled
		}
	}
	return r.decode(works)
}

// resume fills a new sequence. The window or state comes last, since sharing overwrites it.
func (r *runner) resume(w protocol.Work) (err error) {
	for _, shared := range w.Shared {
		r.share(shared.Slot, w.Slot, shared.From, shared.To)
	}
	for cells := range slices.Chunk(r.cells(r.full, w.Restore.Full), cellsPerCopy) {
		r.buffer = append(r.pack(r.full, cells), r.vacant[headerBytes:]...)
		if err := r.restore(r.buffer, r.scratch, everything); err != nil {
			return err
		}
		r.share(r.scratch, w.Slot, 0, w.From)
		r.empty(r.scratch)
	}
	if len(w.Restore.Window) > 0 {
		err = r.restore(r.pack(r.window, r.cells(r.window, w.Restore.Window)), w.Slot, windowOrState)
	} else if w.Restore.State != 0 {
		err = r.restore(r.state(w.Restore.State), w.Slot, windowOrState)
	}
	if err == nil && r.length(w.Slot) != w.From {
		return fmt.Errorf("llama.cpp holds %d tokens of a sequence, not %d", r.length(w.Slot), w.From)
	}
	return err
}

func (r *runner) pack(format *stream.Format, cells []stream.Cell) []byte {
	r.buffer = format.Append(append(r.buffer[:0], r.header...), cells)
	return r.buffer
}

func (r *runner) saveCells(w protocol.Work) error {
	full, window, most := r.cells(r.full, w.Save.Full), r.cells(r.window, w.Save.Window), cellsPerCopy
	if r.window != nil {
		most = min(most, r.windowTokens) // Some releases leave out cells past the window.
	}
	for from := 0; from < len(full); from += most {
		to := min(from+most, len(full))
		saved, err := r.saveRange(w.Slot, full[from].Position, full[to-1].Position+1)
		if err == nil {
			saved, err = r.full.Read(saved, full[from:to])
		}
		if err == nil && r.window != nil {
			_, err = r.window.Read(saved, window[from:to])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// saveRange returns the attention caches of the positions [from, to), without a header.
func (r *runner) saveRange(seq, from, to int) ([]byte, error) {
	r.share(seq, r.scratch, from, to)
	defer r.empty(r.scratch)
	if r.stateBytes > 0 {
		if err := r.restore(r.vacant, r.scratch, windowOrState); err != nil {
			return nil, err
		}
	}
	r.buffer = r.save(r.buffer, r.scratch, everything)
	return r.buffer[min(headerBytes, len(r.buffer)):], nil
}

func (r *runner) saveState(w protocol.Work) error {
	if w.Save.State == 0 {
		return nil
	}
	if saved := r.save(r.state(w.Save.State), w.Slot, windowOrState); len(saved) != r.stateBytes {
		return fmt.Errorf("llama.cpp saved a state of %d bytes, not %d", len(saved), r.stateBytes)
	}
	return nil
}

func (r *runner) state(offset int) []byte { return r.pools[offset:][:r.stateBytes:r.stateBytes] }

func (r *runner) cells(format *stream.Format, ranges []protocol.Range) (cells []stream.Cell) {
	for _, positions := range ranges {
		for i := range positions.To - positions.From {
			cells = append(cells, stream.Cell{Position: positions.From + i, Rows: r.pools[positions.Offset+i*format.TokenBytes:][:format.TokenBytes]})
		}
	}
	return cells
}

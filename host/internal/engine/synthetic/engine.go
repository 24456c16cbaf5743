// Package synthetic is an engine that runs no model, and the project's oracle.
//
// It writes real bytes into the pools, a function of the model, the group and the whole
// prefix. Each output token depends on a running sum over exactly the bytes that
// each group attends to. The sums are rebuilt from the pools whenever a request
// resumes, so one wrong byte from any cache changes the output. Blocks are checked when
// they are taken from a cache and again on release, and freed blocks are poisoned.
package synthetic

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

const (
	vocabulary = 1 << 17
	poison     = 0xDB
)

// Engine computes steps.
type Engine struct {
	// WrongBlocks counts blocks that did not hold what their tokens compute, when
	// a request took them from a cache or gave them up.
	WrongBlocks int64

	model  config.Model
	memory *kv.Memory
	groups []group
	active map[*kv.Sequence]*progress
	// Reused between steps.
	prefixes []uint64
	tokens   []kv.Token
}

// group is the arithmetic of one kind of layer. prefixes[i] is a hash of all
// tokens up to and including the one at from+i.
type group interface {
	// advance writes the KV of those tokens and updates the running sum. It returns
	// the sum over what the last of them attends to.
	advance(table *kv.Table, from sdk.Tokens, prefixes []uint64, sum *uint64) uint64
	// read returns the sum over the KV that the token at a position attends to.
	read(table *kv.Table, position sdk.Tokens) uint64
	// audit returns how many of the blocks that the token after a whole prefix
	// attends to are not as advance writes them.
	audit(table *kv.Table, prefixes []uint64) (wrong int64)
}

type progress struct {
	prefix uint64
	sums   []uint64
}

// New returns an engine that computes into memory.
func New(model config.Model, layout *kv.Layout, memory *kv.Memory) *Engine {
	e := &Engine{model: model, memory: memory, active: map[*kv.Sequence]*progress{}}
	for index, g := range layout.Groups {
		base := layer{Group: g, memory: memory, index: index, salt: mix(uint64(index) + 1), expected: make([]byte, g.BlockBytes)}
		if g.Kind == sdk.Recurrent {
			e.groups = append(e.groups, &recurrent{base})
		} else {
			e.groups = append(e.groups, &attention{base})
		}
	}
	return e
}

// Release audits the requests that left the batch and poisons discarded blocks.
// It must run before anything else writes to the step's blocks.
func (e *Engine) Release(step *kv.Step) {
	for _, retired := range step.Retired {
		if e.active[retired.Sequence] == nil {
			continue // Its first step was retracted.
		}
		// Reading the sums again costs a fraction of an audit, which only has to count.
		// It finds nothing if a block changed and then left its window.
		if !slices.Equal(e.read(retired.Tables, retired.To), e.active[retired.Sequence].sums) {
			_, wrong := e.audit(retired.Sequence, retired.Tables, retired.To)
			e.WrongBlocks += max(wrong, 1)
		}
		delete(e.active, retired.Sequence)
	}
	for group, blocks := range step.Discarded {
		for _, block := range blocks {
			bytes := e.memory.Block(group, block)
			bytes[0] = poison
			for filled := 1; filled < len(bytes); filled *= 2 {
				copy(bytes[filled:], bytes[:filled])
			}
		}
	}
}

// Run computes a step, and returns the next token of each work. The slice is reused.
func (e *Engine) Run(step *kv.Step) []kv.Token {
	e.tokens = e.tokens[:0]
	for i := range step.Work {
		work := &step.Work[i]
		p := e.active[work.Sequence]
		if p == nil {
			prefix, wrong := e.audit(work.Sequence, work.Tables, work.From)
			p = &progress{prefix: prefix, sums: e.read(work.Tables, work.From)}
			e.active[work.Sequence], e.WrongBlocks = p, e.WrongBlocks+wrong
		}
		p.prefix = e.hashPrefixes(p.prefix, work.Sequence.Tokens[work.From:work.To])
		var attended uint64
		for g, group := range e.groups {
			attended = mix(attended + group.advance(&work.Tables[g], work.From, e.prefixes, &p.sums[g]))
		}
		e.tokens = append(e.tokens, kv.Token(attended>>32)%vocabulary)
	}
	return e.tokens
}

// read rebuilds the running sums at a position from the pools.
func (e *Engine) read(tables []kv.Table, position sdk.Tokens) []uint64 {
	sums := make([]uint64, len(e.groups))
	for g, group := range e.groups {
		sums[g] = group.read(&tables[g], position)
	}
	return sums
}

// audit returns the hash of a sequence's tokens before a position, and how many of
// the blocks that it needs there do not hold what those tokens compute.
func (e *Engine) audit(sequence *kv.Sequence, tables []kv.Table, position sdk.Tokens) (prefix uint64, wrong int64) {
	for _, text := range []string{e.model.Name, e.model.Revision, sequence.Scope.Adapter} {
		prefix = xxh3.HashStringSeed(text, prefix)
	}
	prefix = e.hashPrefixes(prefix, sequence.Tokens[:position])
	for g, group := range e.groups {
		wrong += group.audit(&tables[g], e.prefixes)
	}
	return prefix, wrong
}

// hashPrefixes fills e.prefixes, and returns the last of them.
func (e *Engine) hashPrefixes(prefix uint64, tokens []kv.Token) uint64 {
	prefixes := slices.Grow(e.prefixes[:0], len(tokens))[:len(tokens)]
	for i, token := range tokens {
		prefix = mix(prefix + uint64(token) + 1)
		prefixes[i] = prefix
	}
	e.prefixes = prefixes
	return prefix
}

// mix is a cheap bijection in which every input bit reaches the upper half.
func mix(x uint64) uint64 {
	x *= 0x9E3779B97F4A7C15
	return x ^ x>>29
}

// Package synthetic is an engine that runs no model, and the project's oracle.
//
// It writes real bytes into the pools, a function of the group and the whole
// prefix. Each output token depends on a running sum over exactly the bytes that
// each group attends to. The sums are rebuilt from the pools whenever a request
// resumes, so one wrong byte from any cache changes the output.
package synthetic

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/kv"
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
	// audit reads the KV that the token after a whole prefix attends to. It returns
	// its sum, and how many of its blocks are not as advance writes them.
	audit(table *kv.Table, prefixes []uint64) (sum uint64, wrong int64)
}

type progress struct {
	prefix uint64
	sums   []uint64
}

// New returns an engine that computes into memory.
func New(model config.Model, layout *kv.Layout, memory *kv.Memory) *Engine {
	e := &Engine{model: model, memory: memory, active: map[*kv.Sequence]*progress{}}
	for index, g := range layout.Groups {
		base := layer{Group: g, memory: memory, index: index, salt: mix(uint64(index) + 1)}
		if g.Kind == sdk.Recurrent {
			e.groups = append(e.groups, &recurrent{layer: base})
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
		rebuilt, wrong := e.audit(retired.Sequence, retired.Tables, retired.To)
		// A block that changed and then left its window shows only in the sums.
		if wrong == 0 && !slices.Equal(rebuilt.sums, e.active[retired.Sequence].sums) {
			wrong = 1
		}
		e.WrongBlocks += wrong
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
			var wrong int64
			p, wrong = e.audit(work.Sequence, work.Tables, work.From)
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

// audit rebuilds a sequence's progress at a position from the pools.
func (e *Engine) audit(sequence *kv.Sequence, tables []kv.Table, position sdk.Tokens) (p *progress, wrong int64) {
	var weights uint64
	for _, text := range []string{e.model.Name, e.model.Revision, sequence.Scope.Adapter} {
		weights = xxh3.HashStringSeed(text, weights)
	}
	p = &progress{prefix: e.hashPrefixes(weights, sequence.Tokens[:position])}
	for g, group := range e.groups {
		sum, bad := group.audit(&tables[g], e.prefixes)
		p.sums, wrong = append(p.sums, sum), wrong+bad
	}
	return p, wrong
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

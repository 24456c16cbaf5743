package conformance

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// This file holds each reply of a history to the model, and names the rule that it breaks.

// ruleOf is the rule that says that a call works.
var ruleOf = map[pb.Op]string{
	opLookup: "C11", opLoad: "C12", opStore: "C10", opDelete: "C20",
	opReset: "C21", opFlush: "C22", opStats: "C23", opDropTenant: "C30",
}

func (p *play) judge(r *record) {
	defer func() { r.values = nil }()
	p.model.end(r)
	if r.reply.Error != nil {
		p.judgeError(r)
		return
	}
	if allowedOutcomes[r.op] == nil {
		return
	}
	for i, outcome := range r.reply.Outcomes {
		if r.spoiled && i == 0 {
			continue
		}
		switch outcome {
		case stored:
			p.keptAny = true
		case declined:
			p.judgeRefusal(r, i)
		case failed:
			if !r.cancelled && !r.spoiled && !p.model.mayFail(r.keys[i], r) {
				p.blame(r, i, p.ruleOfFailure(r), "no failure, since the store is up", r.outcome(i))
			}
		case miss, missing:
			p.judgeAbsence(r, i)
		case hit:
			p.judgePresence(r, i, nil)
		case loaded:
			p.judgeValue(r, i)
		}
	}
}

func (p *play) judgeError(r *record) {
	switch {
	case r.cancelled, r.spoiled:
	case r.op == opStore && r.failedWith(pb.ErrorClass_ERROR_CLASS_FULL) && p.model.mayEvict():
		p.sawEviction = true
	case r.op == opStore && r.failedWith(pb.ErrorClass_ERROR_CLASS_TOO_LARGE) && r.longest() > 512<<10:
	case r.op == opDropTenant && r.failedWith(pb.ErrorClass_ERROR_CLASS_DENIED):
		p.result.Note = "a part of its store cannot drop a tenant: " + r.reply.Error.Message
	case slices.ContainsFunc(r.keys, func(k *keyState) bool { return p.model.mayFail(k, r) }):
	default:
		p.breach(p.ruleOfFailure(r), p.describe(r), "a reply without an error, since the store is up", describeError(r.reply.Error))
	}
}

// ruleOfFailure tells a call that failed by itself from one that failed in company.
func (p *play) ruleOfFailure(r *record) string {
	rule := ruleOf[r.op]
	for _, other := range p.records {
		if other == r || other.over < r.sent || other.interrupted || allowedOutcomes[r.op] == nil {
			continue
		}
		if other.op == opStore && slices.ContainsFunc(other.keys, func(k *keyState) bool { return slices.Contains(r.keys, k) }) {
			return "C14"
		}
		rule = "C13"
	}
	return rule
}

func (p *play) judgeRefusal(r *record, i int) {
	switch {
	case p.model.traits.DeclinesStores, r.cancelled, p.model.mayFail(r.keys[i], r):
	case p.model.mayEvict():
		p.sawEviction = true
	default:
		p.blame(r, i, "C15", stored.String()+", since there is room and declines_stores was not declared", declined)
	}
}

func (p *play) judgeAbsence(r *record, i int) {
	k := r.keys[i]
	store := p.model.promise(k, r)
	switch {
	case store == nil:
		p.sawEviction = p.sawEviction || p.model.mayEvict() && p.model.onlyStored(k, r.by)
	case p.model.mayLag(store, r):
		p.awaited = func() {
			p.blame(r, i, "C28", fmt.Sprintf("the key within %v, since %s stored it", p.patience, p.name(store)), r.outcome(i))
		}
	case store.by == r.by:
		p.blame(r, i, "C11", fmt.Sprintf("the key, since %s stored it", p.name(store)), r.outcome(i))
	default:
		p.blame(r, i, "C24", fmt.Sprintf("the key, since %s stored it before its process ended", p.name(store)), r.outcome(i))
	}
}

func (p *play) judgePresence(r *record, i int, sealed []byte) {
	allowed, removal := p.model.mayServe(r.keys[i], r, sealed)
	if allowed {
		return
	}
	if removal == nil {
		p.blame(r, i, ruleOf[r.op], "no such key, since nothing has stored it", r.outcome(i))
	}
	got := r.outcome(i)
	if sealed != nil {
		got += ", with a value from before that"
	}
	p.blame(r, i, ruleOf[removal.op], fmt.Sprintf("nothing that was stored before %s removed the key", p.name(removal)), got)
}

func (p *play) judgeValue(r *record, i int) {
	k, got := r.keys[i], r.values[i]
	if sdk.Verify(k.key, got) {
		p.judgePresence(r, i, got[len(got)-seal.Bytes:])
		return
	}
	p.judgePresence(r, i, nil)

	var values [][]byte
	rule := ""
	for _, s := range k.mentions {
		if s.op != opStore {
			continue
		}
		values = append(values, valueOf(k.key, k.index, k.keyShape, s.value).value)
		if s.interrupted {
			rule = "C24"
		} else if s.cancelled && !s.answered(stored) {
			rule = "C9"
		}
	}
	wrong, mixed := closest(values, got)
	if mixed {
		rule = "C14"
	}
	for _, other := range p.keys {
		if sdk.Verify(other.key, got) {
			wrong = finding{seen: "the value of " + p.keyName(other)}
		}
	}
	wrong.seen = fmt.Sprintf("%v, and %s", loaded, wrong.seen)
	p.blame(r, i, cmp.Or(rule, "C10"), "the bytes of one of the key's stores, whole", wrong)
}

// blame fails the history because of one key of a call.
func (p *play) blame(r *record, i int, rule, expected string, got any) {
	k := r.keys[i]
	p.culprit = k
	p.breach(rule, fmt.Sprintf("%s, %v with %s (%d bytes)", p.name(r), r.op, p.keyName(k), r.chunks[i].length), expected, got)
}

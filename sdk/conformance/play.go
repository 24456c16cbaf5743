package conformance

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// play is one run of a history, with keys and tenants that no other has.
type play struct {
	*stage
	history history
	model   model
	// patience is how long another process may take to serve a chunk.
	patience time.Duration

	// played counts the actions that have been started.
	played    int
	seats     []*process
	processes int
	// keys has each shape's key in the first namespace, and then in the second.
	keys    []*keyState
	tenants map[int]sdk.Tenant
	// records has every call in the order of sending, and open those that may not have ended.
	records, open []*record
	// unsent holds the message that each process is about to get.
	unsent map[*process]*pb.Batch
	// events are the things other than calls that a failure's story tells of.
	events []event

	// awaited, if set, fails the history for an answer that has to change soon.
	awaited func()
	// culprit is the key that a failure is about.
	culprit *keyState
}

const (
	longestPause = 2 * time.Second
	// pipelineDepth is more calls than a connector runs at once by default.
	pipelineDepth = 6
)

func newPlay(s *stage, h history) *play {
	p := &play{
		stage: s, history: h, model: model{traits: s.traits()}, patience: s.Timeout,
		tenants: map[int]sdk.Tenant{0: {}}, unsent: map[*process]*pb.Batch{},
	}
	common := s.newKey()
	common[0] = 0 // A key is no number.
	for namespace := range h.namespaces {
		for i, shape := range h.keys {
			key := s.newKey()
			copy(key[:h.keyShare], common[:])
			p.keys = append(p.keys, &keyState{keyShape: shape, key: key, index: i, namespace: namespace})
		}
	}
	// Labels differ in one byte, at either end, and are not text.
	label := sdk.Tenant(common[len(common)-len(sdk.Tenant{}):])
	copy(label[5:], "\x00/*\xff")
	for tenant := 1; tenant < 8; tenant++ {
		p.tenants[tenant] = label
		label[tenant%2*(len(label)-1)] += 0x20
	}
	return p
}

func (p *play) run() {
	for seat, namespace := range p.history.seats {
		p.seats = append(p.seats, nil)
		p.start(seat, namespace, sdk.Both)
	}
	for _, a := range p.history.actions {
		p.played++
		p.waitToStart(a)
		p.act(a)
	}
	p.drain()
	p.finish()
}

func (p *play) start(seat, namespace int, role sdk.Role) {
	p.processes++
	p.seats[seat] = &process{
		session: p.seat(seat, p.history.namespaces[namespace], role),
		number:  p.processes, namespace: namespace, role: role, born: p.model.tick(), died: never,
	}
	if p.processes > len(p.history.seats) || namespace > 0 {
		p.tell(p.seats[seat], "starts%s", p.seats[seat].setting())
	}
}

func (p *play) waitToStart(a action) {
	if a.timing == afterAll || len(p.open) == 0 {
		p.drain()
		return
	}
	switch last := p.open[len(p.open)-1]; a.timing {
	case afterOldest:
		if len(p.open) >= pipelineDepth {
			p.awaitRecord(p.open[0])
			p.open = p.open[1:]
		}
	case afterLast:
		p.awaitRecord(last)
	case partWay:
		p.sendAll()
		p.current = last.by.session
		p.awaitFor(time.Duration(a.fraction*float64(p.usual[last.op])), last.call)
	}
}

func (p *play) act(a action) {
	by := p.seats[a.seat]
	keys := p.keysOf(by, a.keys)
	switch a.verb {
	case doLookup, doLoad:
		if by.role.Loads() {
			p.call(by, &record{call: &call{op: opOf[a.verb], hinted: a.hinted}, keys: keys})
		}
	case doStore:
		if by.role.Stores() {
			p.call(by, &record{call: &call{op: opStore, hinted: a.hinted}, keys: keys, value: a.value})
		}
	case doDelete, doFlush, doStats:
		p.call(by, &record{call: &call{op: opOf[a.verb]}, keys: keys})
	case doReset:
		p.call(by, &record{call: &call{op: opReset}, keys: p.allKeys(by.namespace)})
	case doDrop:
		keys = slices.DeleteFunc(p.allKeys(by.namespace), func(k *keyState) bool { return k.tenant != a.tenant })
		p.call(by, &record{call: &call{op: opDropTenant, tenant: p.tenants[a.tenant]}, keys: keys})
	case doHint:
		p.hint(by, keys)
	case doCancel:
		p.cancelSome(a.choice)
	case doFailedLoad:
		p.failLoad(by, keys)
	case doPause:
		p.drain()
		// Most are short, and a few let a timer of the connector's fire.
		pause := time.Duration(math.Pow(a.fraction, 8) * float64(min(p.share()/3, longestPause))).Round(time.Millisecond)
		p.tell(by, "is left alone for %v", pause)
		p.pause(pause)
	case doKill, doStop:
		p.restart(a)
	case doCheck:
		p.check()
	case doStoreAgain:
		p.storeAgain(a)
	}
}

func (p *play) keysOf(by *process, indexes []int) []*keyState {
	keys := make([]*keyState, len(indexes))
	for i, index := range indexes {
		keys[i] = p.keys[by.namespace*len(p.history.keys)+index]
	}
	return keys
}

func (p *play) allKeys(namespace int) []*keyState {
	return slices.Clone(p.keys[namespace*len(p.history.keys):][:len(p.history.keys)])
}

func (p *play) chunkOf(k *keyState) *chunk {
	c := &chunk{key: k.key, tenant: p.tenants[k.tenant], group: k.group, position: k.position}
	c.length, c.aligned = client.SlotFor(k.payload)
	return c
}

// call adds a call to the next message to its process.
func (p *play) call(by *process, r *record) *record {
	if by.window.halfUsed() {
		p.drain() // So that the window is used again from its front.
	}
	r.by = by
	p.addChunks(r)
	r.onEnd = func() {
		if !r.cancelled {
			p.usual[r.op] = min(time.Since(r.began), 2*p.usual[r.op]+time.Millisecond)
		}
		p.judge(r)
	}
	p.model.send(r)
	p.records, p.open = append(p.records, r), append(p.open, r)

	p.current = by.session
	part, batch := p.batch(r.call), p.message(by)
	batch.Hints, batch.Calls = append(batch.Hints, part.Hints...), append(batch.Calls, part.Calls...)
	clear(p.stored)
	for _, c := range r.chunks {
		c.value = nil // The seal is enough from here on.
	}
	return r
}

func (p *play) addChunks(r *record) {
	if r.op == opReset || r.op == opDropTenant {
		return
	}
	for _, k := range r.keys {
		c := p.chunkOf(k)
		switch r.op {
		case opDelete:
			c = &chunk{key: k.key, position: uint64(len(r.chunks))} // A host knows only the key.
		case opStore:
			c.value = valueOf(k.key, k.index, k.keyShape, r.value).value
			r.seals = append(r.seals, [seal.Bytes]byte(c.value[c.length-seal.Bytes:]))
			p.litter(p.history.namespaces[k.namespace], k.key)
		}
		r.chunks = append(r.chunks, c)
	}
	if r.op == opLoad || r.op == opStore {
		r.tenant = r.chunks[0].tenant
	}
	if r.spoiled {
		r.chunks[0].length, r.chunks[0].aligned = client.SlotFor(wrongPayload(r.keys[0].payload))
	}
}

// wrongPayload is too short for an even length and too long for an odd one.
func wrongPayload(payload int) int {
	if payload%2 == 0 {
		return payload / 2
	}
	return payload + 2*seal.PageBytes
}

func (p *play) message(to *process) *pb.Batch {
	if p.unsent[to] == nil {
		p.unsent[to] = &pb.Batch{}
	}
	return p.unsent[to]
}

func (p *play) sendAll() {
	for to, batch := range p.unsent {
		p.current = to.session
		p.send(batch)
	}
	clear(p.unsent)
}

func (p *play) awaitRecord(r *record) {
	p.sendAll()
	p.current = r.by.session
	p.await(r.call)
}

func (p *play) drain() {
	p.sendAll()
	for _, r := range p.open {
		p.awaitRecord(r)
	}
	p.open = nil
}

func (p *play) hint(by *process, keys []*keyState) {
	chunks := make([]*chunk, len(keys))
	for i, k := range keys {
		chunks[i] = p.chunkOf(k)
	}
	batch := p.message(by)
	batch.Hints = append(batch.Hints, by.newChain(chunks))
	p.tell(by, "gets a hint of %s", p.keyNames(keys))
}

// cancelSome also cancels calls that have just ended, as a host may.
func (p *play) cancelSome(choice uint64) {
	for i, r := range p.open {
		if choice>>(i%64)&1 == 1 && allowedOutcomes[r.op] != nil {
			r.cancelled = r.cancelled || r.reply == nil
			batch := p.message(r.by)
			batch.Cancels = append(batch.Cancels, r.id)
		}
	}
}

// failLoad makes the one failure that the suite can cause. A connector may leave a value of the
// wrong length to the host's check (C17), so the key is then deleted as the host would.
func (p *play) failLoad(by *process, keys []*keyState) {
	if !by.role.Loads() {
		return
	}
	p.drain()
	p.call(by, &record{call: &call{op: opLoad}, keys: keys, spoiled: true})
	p.drain()
	p.call(by, &record{call: &call{op: opDelete}, keys: keys[:1]})
	p.drain()
}

func (p *play) restart(a action) {
	old := p.seats[a.seat]
	if !p.model.traits.Persistent && len(p.seats) > 1 {
		p.drain() // The other's calls may be using this one's memory.
	}
	p.sendAll()
	if a.verb == doStop {
		for _, r := range p.open {
			r.cancelled = r.cancelled || r.by == old && r.reply == nil
		}
		p.current = old.session
		p.stop()
	}
	p.vacate(a.seat)
	p.model.bury(old, a.verb == doStop)
	p.open = slices.DeleteFunc(p.open, func(r *record) bool { return r.by == old })
	p.tell(old, "is %s", map[verb]string{doKill: "killed", doStop: "stopped"}[a.verb])
	if a.verb == doKill {
		p.generation = uint64(p.processes)
	}
	p.start(a.seat, a.namespace, a.role)
}

// finish looks for stray writes, and reads the namespace that no process is in.
func (p *play) finish() {
	for _, by := range p.seats {
		p.current = by.session
		p.audit()
	}
	left := 1 - p.seats[0].namespace
	used := slices.ContainsFunc(p.records, func(r *record) bool { return r.by.namespace == left && r.op == opStore })
	if used && p.seats[len(p.seats)-1].namespace != left && p.model.traits.Persistent {
		p.restart(action{verb: doStop, namespace: left})
		p.check()
	}
}

// check reads every key through every process, with nothing else going on. Only now
// must a lookup agree with a load, and what is pending or elsewhere must come.
func (p *play) check() {
	p.flushAll()
	for _, by := range p.seats {
		if by.role.Loads() {
			p.checkThrough(by)
		}
	}
}

func (p *play) flushAll() {
	p.drain()
	for _, by := range p.seats {
		if p.model.traits.CanFlush {
			p.call(by, &record{call: &call{op: opFlush}})
		}
		if p.model.traits.CanStats {
			p.call(by, &record{call: &call{op: opStats}})
		}
	}
	p.drain()
}

func (p *play) checkThrough(by *process) {
	// In a process that has the store to itself, a disagreement gets this many chances to pass.
	const chances = 3
	keys := slices.DeleteFunc(p.allKeys(by.namespace), func(k *keyState) bool { return len(k.mentions) == 0 })
	disagreements := map[*keyState]int{}
	deadline := time.Now().Add(p.patience)
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second) {
		p.awaited = nil
		held := by.holdings.of(keys)
		lookups, loads := p.read(by, opLookup, keys), p.read(by, opLoad, keys)
		for _, k := range keys {
			lookup, load := lookups[k], loads[k]
			p.judgeNotices(k, lookup, held[k])
			disagree := lookup.answered(hit) && load.answered(missing) || lookup.answered(miss) && load.answered(loaded)
			if !disagree && !lookup.answered(pending) {
				continue
			}
			p.awaited = func() {
				p.blame(lookup.record, lookup.at, "C11", "an answer that agrees with the load that follows", fmt.Sprintf("%v, time after time", lookup.outcome(lookup.at)))
			}
			if disagree && len(p.seats) == 1 {
				if disagreements[k]++; disagreements[k] == chances {
					p.awaited()
				}
			}
		}
		if p.awaited == nil {
			return
		}
		if time.Now().After(deadline) {
			p.waitedInVain = true
			p.awaited()
		}
		p.pause(wait)
	}
}

// read looks up or loads keys.
func (p *play) read(by *process, op pb.Op, keys []*keyState) map[*keyState]mention {
	return p.inFewCalls(by, op, 0, keys)
}

// inFewCalls makes as few calls as it can, and waits for them. Only a store has a value.
func (p *play) inFewCalls(by *process, op pb.Op, value int, keys []*keyState) map[*keyState]mention {
	const mostBytes = 2 << 20
	answers := map[*keyState]mention{}
	for len(keys) > 0 {
		var part, rest []*keyState
		bytes := 0
		for _, k := range keys {
			if len(part) == keysPerCall || op != opLookup && (k.tenant != keys[0].tenant || bytes > mostBytes) {
				rest = append(rest, k)
			} else {
				part, bytes = append(part, k), bytes+k.payload
			}
		}
		r := p.call(by, &record{call: &call{op: op}, keys: part, value: value})
		for i, k := range part {
			answers[k] = mention{r, i}
		}
		keys = rest
	}
	p.drain()
	return answers
}

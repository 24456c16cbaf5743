package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/seal"
)

// A history is what a host might do to a connector, drawn from a seed. It depends on no
// reply, and any part of it is a history too, so one that fails can be shrunk. This file
// draws histories, play.go plays them, and model.go judges the replies.
type history struct {
	seed uint64
	keys []keyShape
	// keyShare is how many leading bytes the keys have in common.
	keyShare int
	// namespaces are the endings of two namespaces that are easily confused.
	namespaces [2]string
	// seats has the namespace of each process that runs at the start.
	seats   []int
	actions []action
}

// keyShape is all that stays the same about a key. Each namespace has its own key of each shape.
type keyShape struct {
	payload  int
	content  content
	group    uint32
	position uint64
	// tenant counts from 1; 0 is a request without a salt.
	tenant int
}

// room is what a value may take up in a store. A small one takes a place in an index too.
func (k keyShape) room() int { return max(seal.ValueBytes(k.payload), room/512) }

type verb uint8

const (
	doLookup verb = iota
	doLoad
	doStore
	doDelete
	doFlush
	doStats
	doDrop
	doReset
	// doHint sends a hint that no call follows.
	doHint
	// doCancel cancels some of the open calls.
	doCancel
	// doFailedLoad loads a key into a slot of the wrong length, and deletes it as a host would.
	doFailedLoad
	doPause
	doKill
	doStop
	// doCheck flushes, and reads every key through every process.
	doCheck
	// doStoreAgain makes room, and stores the keys that were lost or whose store was cut short.
	doStoreAgain
	verbs
)

var opOf = map[verb]pb.Op{
	doLookup: opLookup, doLoad: opLoad, doStore: opStore, doDelete: opDelete,
	doFlush: opFlush, doStats: opStats, doDrop: opDropTenant, doReset: opReset,
}

// timing says when an action starts.
type timing uint8

const (
	afterAll    timing = iota // when no call is open
	afterLast                 // when the latest call has ended, whatever else is open
	afterOldest               // when there is room in a pipeline of calls, so that it never runs dry
	partWay                   // part of the way through the latest call
	sameMessage               // together with the action before it
)

type action struct {
	verb   verb
	timing timing
	// seat is the process, counting from 0.
	seat int
	keys []int
	// value tells the stores of a key apart.
	value  int
	tenant int
	hinted bool
	// fraction, from 0 to 1, is how far "part of the way" is, and how long a pause.
	fraction float64
	// choice has a bit for each open call that is cancelled.
	choice uint64
	// namespace and role are those of the process that follows a kill or a stop.
	namespace int
	role      sdk.Role
}

// mix is the kind of traffic in a history.
type mix struct {
	keys, actions int
	// widest is the most keys in a call, and burst the most calls that start together.
	widest, burst     int
	smallest, largest int
	tenants           int
	weights           [verbs]int
	// seats is how many processes run at once, if the store is shared.
	seats int
	// twoNamespaces puts processes in neighbouring namespaces.
	twoNamespaces bool
	// focus is a verb that the mix has plenty of, whatever else is varied.
	focus verb
	// overwrites keeps the pipeline full, and lets its stores go past
	// the room that a connector must have.
	overwrites bool
	// fills makes stores go through all the keys in turn.
	fills bool
}

// mixer draws a mix. What must not be left to chance it chooses by the seed, so that
// a few histories in a row go through every choice.
type mixer func(r *rand.Rand, seed uint64) mix

// abilities is what a history may ask of a connector.
type abilities struct {
	Declared
	mayReset, mayKill, twoProcesses bool
}

type author struct {
	*rand.Rand
	mix
	abilities
	history
	// recent is the key that was used last, and filled the number that a filling mix has stored.
	recent, filled int
	// offered is the room that the stores so far take.
	offered int
	// moves counts the changes of namespace, and drawn the actions with each verb.
	moves int
	drawn [verbs]int
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// drawHistory varies the mix before it draws from it. Some bugs need one kind of call to
// be rare or absent, such as the reset that would hide a leak (Groce et al., "Swarm
// Testing", ISSTA 2012).
func drawHistory(seed uint64, drawMix mixer, can abilities) history {
	r := rand.New(rand.NewPCG(seed, 0))
	a := &author{Rand: r, mix: drawMix(r, seed), abilities: can, history: history{seed: seed}}
	for v := range verbs {
		if v == doStore || v == a.focus {
			a.weights[v] *= oneOf(r, 2, 2, 4)
		} else {
			a.weights[v] *= oneOf(r, 0, 1, 2, 2, 5)
		}
		if !can.allow(v) {
			a.weights[v] = 0
		}
	}
	a.drawKeys()
	a.drawSeats()
	const spare = room / 8 // For the ending.
	a.offered = spare
	for len(a.history.actions) < a.mix.actions || a.fills && a.filled < a.mix.keys {
		a.drawBurst()
	}
	a.offered -= spare
	a.drawEnding()
	if !a.twoNamespaces { // Room can be made only in a namespace that has a process.
		a.history.actions = append(a.history.actions, a.drawAction(doStoreAgain))
	}
	return a.history
}

func (can abilities) allow(v verb) bool {
	switch v {
	case doFlush:
		return can.CanFlush
	case doStats:
		return can.CanStats
	case doDrop:
		return can.CanDropTenant
	case doReset:
		return can.mayReset
	case doKill:
		return can.mayKill
	}
	return true
}

func (a *author) drawKeys() {
	groups := oneOf(a.Rand, 1, 3)
	position := oneOf[uint64](a.Rand, 0, 0, 1000)
	mostGap := oneOf(a.Rand, 1, 3)
	for i := range a.mix.keys {
		a.history.keys = append(a.history.keys, keyShape{
			payload: a.drawPayload(), content: a.drawContent(),
			group: uint32(i % groups), position: position, tenant: a.IntN(a.tenants + 1),
		})
		if i%groups == groups-1 {
			position += uint64(1 + a.IntN(mostGap))
		}
	}
	// Such keys meet in one shard, directory or lock. A shard has little room, so they are small.
	if a.mix.keys*a.largest <= 512<<10 {
		a.keyShare = oneOf(a.Rand, 0, 2, 16)
	}
}

// drawPayload favours the lengths at which buffers end.
func (a *author) drawPayload() int {
	if a.fills {
		return a.smallest + a.IntN(a.largest-a.smallest) // Their sum is then about known.
	}
	power := 1
	for power < a.smallest {
		power *= 2
	}
	for power*2 <= a.largest && a.IntN(5) > 0 {
		power *= 2
	}
	payload := power + oneOf(a.Rand, -seal.Bytes-1, -seal.Bytes, -seal.Bytes+1, a.IntN(power), a.IntN(power))
	return min(max(payload, 1), a.largest)
}

func (a *author) drawContent() content {
	if a.fills || a.IntN(2) == 0 {
		return noise // It takes up its room in a store that compresses.
	}
	return content(a.IntN(int(contents)))
}

func (a *author) drawSeats() {
	a.history.seats = []int{0}
	if a.twoNamespaces {
		a.namespaces = neighbours(a.Rand, a.seed)
	}
	if a.mix.seats == 2 && a.twoProcesses {
		a.history.seats = []int{0, 0}
		if a.twoNamespaces {
			a.history.seats[1] = 1
		}
	}
}

// drawBurst adds actions that overlap. Half of the bursts have one verb, as a busy engine's have.
func (a *author) drawBurst() {
	length := 1 + a.IntN(a.burst)
	uniform, v := a.IntN(2) == 0, a.drawVerb()
	pace := oneOf(a.Rand, []timing{sameMessage}, []timing{sameMessage, partWay}, []timing{sameMessage, partWay, afterLast}, []timing{sameMessage, afterOldest})
	for i := range length {
		next := a.drawAction(v)
		if a.overwrites {
			next.timing = afterOldest
		} else if i > 0 {
			next.timing = oneOf(a.Rand, pace...)
		} else if a.burst > 1 && (v == doCancel || v == doKill || v == doStop) {
			next.timing = oneOf(a.Rand, sameMessage, partWay, partWay, afterLast)
		}
		a.history.actions = append(a.history.actions, next)
		if !uniform || a.overwrites || v > doDelete {
			v = a.drawVerb()
		}
	}
}

func (a *author) drawVerb() verb {
	total := 0
	for _, weight := range a.weights {
		total += weight
	}
	v := verb(0)
	for n := a.IntN(total); n >= a.weights[v]; v++ {
		n -= a.weights[v]
	}
	// A third failure in a row would open a circuit breaker, and starts are slow.
	if a.drawn[v]++; a.drawn[v] == 2 && (v == doFailedLoad || v == doKill || v == doStop) {
		a.weights[v] = 0
	}
	return v
}

func (a *author) drawSeat() int { return a.IntN(len(a.history.seats)) }

func (a *author) drawAction(v verb) action { return a.drawActionAt(v, a.drawSeat()) }

func (a *author) drawActionAt(v verb, seat int) action {
	next := action{
		verb: v, seat: seat, hinted: a.IntN(2) == 0,
		fraction: a.Float64(), choice: a.Uint64() | a.Uint64(),
	}
	switch v {
	case doLookup, doLoad, doDelete, doHint, doFailedLoad:
		next.keys = a.drawKeysFrom(a.drawFirstKey(), v == doLoad || v == doFailedLoad)
	case doStore:
		next.keys = a.drawStore()
		if !a.fills && !a.overwrites && !a.hasRoomFor(next.keys) {
			next.verb = doLoad
		}
		next.value = oneOf(a.Rand, 0, len(a.history.actions)+1, len(a.history.actions)+1)
	case doDrop:
		next.tenant = 1 + a.IntN(a.tenants+1) // The last has no chunk.
	case doKill, doStop:
		if a.twoNamespaces {
			// Each namespace keeps a process, or one process goes from one to the other.
			if next.namespace = next.seat; len(a.history.seats) == 1 {
				a.moves++
				next.namespace = a.moves % 2
			}
		}
		if len(a.history.seats) > 1 {
			next.role = oneOf(a.Rand, sdk.Both, sdk.Both, sdk.Both, sdk.Producer, sdk.Consumer)
		}
	}
	return next
}

func (a *author) hasRoomFor(keys []int) bool {
	needed := 0
	for _, key := range keys {
		needed += a.history.keys[key].room()
	}
	if a.offered+needed > room {
		return false
	}
	a.offered += needed
	return true
}

func (a *author) drawFirstKey() int {
	switch {
	case a.IntN(3) == 0:
	case a.fills:
		a.recent = a.IntN(max(a.filled, 1))
	default:
		a.recent = a.IntN(a.mix.keys)
	}
	return a.recent
}

func (a *author) drawStore() []int {
	if !a.fills || a.filled == a.mix.keys || a.IntN(6) == 0 {
		return a.drawKeysFrom(a.drawFirstKey(), true)
	}
	a.recent = a.filled
	keys := []int{a.filled}
	for a.filled++; a.filled < a.mix.keys && len(keys) < a.widest && a.IntN(6) > 0; a.filled++ {
		a.history.keys[a.filled].tenant = a.history.keys[a.recent].tenant
		keys = append(keys, a.filled)
	}
	return keys
}

// drawKeysFrom returns first and some of the keys that follow it, usually in a prompt's order.
func (a *author) drawKeysFrom(first int, oneTenant bool) []int {
	known := a.mix.keys
	if a.fills {
		known = max(a.filled, 1)
	}
	keys, most, skips := []int{first}, 1+a.IntN(a.widest), a.IntN(2) == 0
	for i := 1; i < known && len(keys) < most; i++ {
		key := (first + i) % known
		if (!skips || a.IntN(3) > 0) && (!oneTenant || a.history.keys[key].tenant == a.history.keys[first].tenant) {
			keys = append(keys, key)
		}
	}
	if a.IntN(4) == 0 {
		a.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	} else {
		slices.Sort(keys)
	}
	return keys
}

// drawEnding brings out what the connector has got wrong out of sight: what it has not
// written down, and which tenant and namespace it has put each chunk under.
func (a *author) drawEnding() {
	then := func(v verb, seat int) *action {
		next := a.drawActionAt(v, seat)
		next.role = sdk.Both
		a.history.actions = append(a.history.actions, next, action{verb: doCheck})
		return &a.history.actions[len(a.history.actions)-2]
	}
	a.history.actions = append(a.history.actions, action{verb: doCheck})
	if (a.focus == doKill || a.focus == doStop) && a.allow(a.focus) {
		seat := a.drawSeat()
		a.drawLastStores(seat)
		then(a.focus, seat)
	}
	if a.fills {
		return
	}
	if a.CanDropTenant && (a.twoNamespaces || a.focus > doDelete && a.focus != doReset || a.IntN(4) == 0) {
		for _, tenant := range a.Perm(a.tenants) {
			then(doDrop, a.drawSeat()).tenant = tenant + 1
		}
	}
	if a.mayReset && (a.twoNamespaces || a.focus == doReset) {
		then(doReset, a.drawSeat())
	}
}

// drawLastStores gives each tenant a new key just before a restart, so that no earlier
// store or removal can excuse its loss. A clean stop has to finish those stores by itself.
// A kill comes after a flush of them, and after one more store that is not flushed.
func (a *author) drawLastStores(seat int) {
	last := a.history.keys[len(a.history.keys)-1]
	for tenant := range a.tenants + 1 {
		last.position++
		last.payload, last.tenant = smallPayload, tenant
		a.offered += last.room()
		a.history.keys = append(a.history.keys, last)
		a.history.actions = append(a.history.actions, action{verb: doStore, seat: seat, keys: []int{len(a.history.keys) - 1}})
	}
	if a.focus == doKill && a.CanFlush {
		a.history.actions = append(a.history.actions, action{verb: doFlush, seat: seat})
	}
	a.history.actions = append(a.history.actions, a.drawActionAt(doStore, seat))
}

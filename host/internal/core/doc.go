// Package core holds the part of the host that decides. Its packages are pure: no
// goroutine, no clock, no I/O. They take events, the time among them, and return plans.
// So a bug report becomes a text script (scheduler/testdata), and a seed replays a failure.
//
//	kv          tokens, blocks and chunks; their hashes and keys
//	blockpool   one cache group's reference counts, free queue and prefix index
//	kvcache     all groups together: longest hit, allocate, free, retention
//	kvevents    what to tell routers
//	lookup      the keys that were asked for, and who waits for each
//	source      one source's measured speed and its limit on jobs; the tuning numbers
//	transfer    load and store jobs, window slots, deadlines
//	speed       how long the engine takes to compute
//	race        wait, race or compute: the one owner of waiting
//	scheduler   queues, budget, admission, preemption
//
// Start reading at Schedule, in scheduler/step.go.
//
// # One step
//
// Package steploop repeats this, on the wall clock for serve and on a virtual one for
// replay and the tests:
//
//	session.Pump()                  replies, finished copies and the time go into the tracker
//	step := scheduler.Schedule()    the plan, below
//	engine.Release(step)            the engine lets go of requests that left the batch
//	session.Send()                  the tracker's calls go out, and its copies start
//	tokens := engine.Run(step)      beside it: session.Pump, scheduler.Prefetch, session.Send
//	scheduler.Complete(tokens)      cache full blocks, schedule stores, append tokens
//
// Schedule spends the step's token budget:
//
//  1. It charges the time since the last step to the requests that waited for the
//     connector, and caches the chunks that loads have delivered.
//  2. It offers each request a turn, in the order that it would with no connector: those
//     that decode, and then prefills, oldest first. Under short_first, much shorter requests
//     go before a long prefill. A request is admitted at its turn, if it can then finish.
//  3. At its turn, a request with a lookup or a load open asks race.Decide. It computes, or
//     it is deferred: it keeps its blocks and its place, and leaves the budget to the next.
//  4. Budget that is left goes to the deferred requests that race their loads.
//  5. Lookups and loads start for the front of the queue, ahead of its turn.
//
// If blocks run out, those lent to requests that have not run go back first. Then the newest
// running request is preempted.
//
// # How long a request may wait
//
// A request waits for its own lookup or load only in step 3, and step 1 charges all of that to
// its one account. Package race says what the account allows, and argues the bound from it.
//
// Two waits are on no account: for the blocks or the place of a deferred request that came
// earlier, which that one's credit bounds; and for blocks that a copy has pinned.
//
// # The states of a request
//
//	Add ─► Waiting ─► Admitted ─► Running ─► Finished
//	          ▲  ▲        │          │
//	          │  └────────┘          │       It can be Aborted or Failed from any state.
//	          │   recalled           │
//	          └───── preempted ──────┘
//
// Beside that, its remote KV is in one phase:
//
//	unasked ─► asking ─► answered ─┬─► settled      nothing worth loading
//	             ▲                 ├─► following    another request is loading its hit
//	             │                 └─► offered ─► loading
//	             └─── when a load ends, since there may be more
//
// A request can wait while asking, offered, following or loading. A Running request may be
// in any phase, and skips ahead when it reaches what a load has delivered. A late answer
// takes a settled one back to answered.
//
// # The states of a job
//
//	store    waiting ─► copying ─► staged ─► sent ─► ended
//	         blocks are pinned     in the window
//	load     wanted ─► sent ─► copying ─► each chunk verified or lost
//	lookup   unsent ─► sent ─► answered, or postponed and sent again
//
// A job that is sent can be cancelled, by its deadline or because nobody wants it any
// more. It keeps its window slots until the connector replies or is gone.
//
// # Invariants
//
// The simulation in package scheduler checks these at every step.
//
//   - Only computed or verified KV is cached, and only cached or computed KV is stored.
//   - A block is held by requests and pinned by the host's own copies, never by a
//     connector. Nothing that is held or pinned is reused.
//   - A load writes only blocks that nobody can see or compute into.
//   - No two jobs share a window slot, and the connector has no more loads and stores
//     than it can run at once.
//   - Every wait has an event or a deadline that ends it, and no request waits while it could run.
//   - A request's output is the one that it would have had alone, with no cache.
//
// Its traffic test compares first tokens with those of the same arrivals and no connector. It
// holds each to the bound only where blocks and places are plenty; checkBound has the details.
package core

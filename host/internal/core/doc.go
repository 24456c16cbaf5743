// Package core holds the part of the host that decides. Its packages are pure: no
// goroutine, no clock, no I/O. They take events, the time among them, and return plans.
// So a bug report becomes a text script (scheduler/testdata), and a seed replays a failure.
//
//	kv          tokens, blocks and chunks; their hashes and keys
//	blockpool   one cache group's reference counts, free queue and prefix index
//	kvcache     all groups together: longest hit, allocate, free, retention
//	transfer    lookups, load and store jobs, window slots, deadlines, measured sources
//	speed       how long the engine takes to compute
//	scheduler   queues, budget, admission, preemption; load or compute
//
// Start reading at Schedule, in scheduler/step.go.
//
// # One step
//
// An owner (enginecore on the wall clock, replay on a virtual one) repeats this:
//
//	session.Pump()                  replies, finished copies and the time go into the tracker
//	step := scheduler.Schedule()    the plan, below
//	engine.Release(step)            the engine lets go of requests that left the batch
//	session.Send()                  the tracker's calls go out, and its copies start
//	tokens := engine.Run(step)      beside it: session.Pump, scheduler.Prefetch, session.Send
//	scheduler.Complete(tokens)      cache full blocks, schedule stores, append tokens
//
// Schedule spends the step's token budget in this order:
//
//  1. It caches the chunks that loads have delivered, and ends the loads that are done.
//  2. Running requests continue. If blocks run out, the newest is preempted. Under
//     short_first, much shorter requests from any queue get their turn before a long prefill.
//  3. Requests that hold their hit join the batch. A prefill that passed an earlier
//     request, because that waited for the connector or was long, gets its share only after it.
//  4. Waiting requests are admitted, first come first served, if they can then finish.
//     One that waits for the connector is passed over; one that waits for blocks is not.
//  5. If nobody is left waiting for the engine, requests race their loads with the rest.
//  6. Lookups and loads start for the front of the queue, to overlap the step.
//
// scheduler/race.go explains how long a request may wait for the connector.
//
// # The states of a request
//
//	             hit in the connector            load done
//	Add ─► Waiting ──────────────────► Loading ───────────► Loaded
//	        ▲ │ ▲                        │ │                  │
//	        │ │ └── nothing to resume ───┘ │ racing, or       │ a place in
//	        │ │                            ▼ overdue          │ the batch
//	        │ └─── local hit or miss ──► Running ◄────────────┘
//	        └────────── preempted ────────┘ │
//	                                        ▼
//	                                     Finished
//
// A request can be Aborted or Failed from any state. A Running request may still have a
// load, and skips ahead when it reaches what that has delivered.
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
package core

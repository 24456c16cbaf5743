package conformance_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// bug turns the reference connector into a broken one.
type bug struct {
	name string
	// testCase must fail, and blame rule.
	testCase, rule string
	plant          func(r *reference)
}

// bugVariable makes the test binary serve the reference connector, with the named bug if there is one.
const bugVariable = "CONFORMANCE_TEST_BUG"

func referenceSpec(bug, dir string) sdk.Spec {
	return sdk.Spec{Env: map[string]string{bugVariable: bug}, Options: map[string]any{"dir": dir}}
}

func serveReference(name string) {
	r := newReference()
	if i := slices.IndexFunc(bugs, func(b bug) bool { return b.name == name }); i >= 0 {
		bugs[i].plant(r)
	}
	r.serve()
}

func (r *reference) before(op pb.Op, f func(*job)) {
	next := r.handlers[op]
	r.handlers[op] = func(j *job) { f(j); next(j) }
}

func (r *reference) after(op pb.Op, f func(*job)) {
	next := r.handlers[op]
	r.handlers[op] = func(j *job) { next(j); f(j) }
}

func (r *reference) beforeEach(op pb.Op, f func(*item)) {
	r.before(op, func(j *job) {
		for i := range j.items {
			f(&j.items[i])
		}
	})
}

func (r *reference) afterEach(op pb.Op, f func(item, *pb.Outcome)) {
	r.after(op, func(j *job) {
		for i := range j.reply.Outcomes {
			f(j.items[i], &j.reply.Outcomes[i])
		}
	})
}

func (r *reference) swapOutcome(op pb.Op, from, to pb.Outcome) {
	r.afterEach(op, func(_ item, outcome *pb.Outcome) {
		if *outcome == from {
			*outcome = to
		}
	})
}

const (
	noisyBug   = "prints a banner"
	hangingBug = "never ends a cancelled call"
	pendingBug = "stays pending"
	frozenBug  = "freezes in a load"
)

// stopsAfter200 has room for 200 keys in a request to its store, and makes up the outcomes of the rest.
func stopsAfter200(op pb.Op, outcome pb.Outcome) func(*reference) {
	return func(r *reference) {
		r.after(op, func(j *job) {
			for i := 200; i < len(j.reply.Outcomes); i++ {
				j.reply.Outcomes[i], j.reply.Sources = outcome, nil
				if op == store {
					r.drop(j.items[i].key)
				}
			}
		})
	}
}

// remembersEvicted keeps a set of the keys that it has written, which every removal clears but an eviction.
func remembersEvicted(r *reference) {
	written := map[string]bool{}
	r.beforeEach(remove, func(it *item) { delete(written, it.key) })
	r.before(reset, func(*job) { clear(written) })
	r.before(dropTenant, func(*job) { clear(written) })
	keep := r.handlers[store]
	r.handlers[store] = func(j *job) {
		evicted := slices.DeleteFunc(slices.Clone(j.items), func(it item) bool { return !written[it.key] || r.values[it.key] != nil })
		keep(j)
		for _, it := range j.items {
			written[it.key] = true
		}
		for _, it := range evicted {
			r.drop(it.key)
		}
	}
}

// stalls reports whether only a deadline gets past the bug.
func (b bug) stalls() bool {
	return b.name == hangingBug || b.name == pendingBug || b.name == frozenBug
}

var bugs = []bug{
	{noisyBug, "start/handshake", "C1", func(*reference) { fmt.Println("starting up") }},
	{"claims every version", "start/versions", "C2", func(r *reference) {
		for field := range strings.SplitSeq(os.Getenv("PLUGIN_PROTOCOL_VERSIONS"), ",") {
			version, _ := strconv.Atoi(field)
			r.versions = append(r.versions, version)
		}
	}},
	{"describes a secret's default", "start/describe", "C3", func(r *reference) { r.description.Options[1].DefaultJson = `"swordfish"` }},
	{"says Opened again", "history/simple", "C4", func(r *reference) { r.before(lookup, func(*job) { r.sendOpened() }) }},
	{"takes the namespace for a file name", "start/namespace", "C4", func(r *reference) {
		r.before(flush, func(*job) {
			if r.file != "" {
				r.file = filepath.Join(filepath.Dir(r.file), r.open.Namespace)
			}
		})
	}},
	{"fails as a consumer", "start/roles", "C4", func(r *reference) {
		r.after(lookup, func(j *job) {
			if r.open.Role == pb.Role_ROLE_CONSUMER {
				j.reply.Error = &pb.Error{Message: "no store is open"}
			}
		})
	}},
	{"ignores unknown options", "options/unknown", "C5", func(r *reference) { r.refuse = func(string, map[string]any) string { return "" } }},
	{"quotes a secret", "options/secret", "C5", func(r *reference) {
		r.refuse = func(_ string, options map[string]any) string { return fmt.Sprint("bad options: ", options) }
	}},
	{"ends a store twice", "stop/clean", "C6", func(r *reference) { r.after(store, func(j *job) { r.send(j.reply) }) }},
	{"replies to hints", "history/simple", "C6", func(r *reference) { r.onHint = func(*pb.Chain) { r.send(&pb.Reply{}) } }},
	{"crashes in a load", "stop/clean", "C6", func(r *reference) { r.before(load, func(*job) { os.Exit(3) }) }},
	{frozenBug, "stop/clean", "C6", func(r *reference) { r.before(load, func(*job) { <-r.stream.Context().Done() }) }},
	{"stops answering at the first miss", "history/simple", "C7", func(r *reference) {
		r.after(lookup, func(j *job) {
			if i := slices.Index(j.reply.Outcomes, pb.Outcome_OUTCOME_MISS); i >= 0 {
				j.reply.Outcomes = j.reply.Outcomes[:i]
			}
		})
	}},
	{"answers a load with hits", "history/simple", "C7", func(r *reference) { r.swapOutcome(load, pb.Outcome_OUTCOME_LOADED, pb.Outcome_OUTCOME_HIT) }},
	{"finds an unknown op fatal", "calls/errors", "C8", func(r *reference) {
		r.handlers[1000] = func(j *job) { j.reply.Error = &pb.Error{Class: pb.ErrorClass_ERROR_CLASS_FATAL, Message: "unknown op"} }
	}},
	{"fails without a message", "window/wrong-length", "C8", func(r *reference) {
		r.after(load, func(j *job) {
			if j.reply.Error != nil {
				j.reply.Error.Message = ""
			}
		})
	}},
	{hangingBug, "history/cancel", "C9", func(r *reference) {
		r.after(load, func(j *job) {
			if j.cancelled {
				j.reply = nil
			}
		})
	}},
	{"keeps half of a cancelled store", "history/cancel", "C9", func(r *reference) {
		r.after(store, func(j *job) {
			if j.cancelled {
				clear(r.values[j.items[0].key][len(j.items[0].slot)/2:])
				j.reply.Error = &pb.Error{Message: "cancelled"}
			}
		})
	}},
	{"flips a bit", "roundtrip/sizes", "C10", func(r *reference) { r.afterEach(load, func(it item, _ *pb.Outcome) { it.slot[len(it.slot)/2] ^= 1 }) }},
	{"loads only whole pages", "roundtrip/sizes", "C10", func(r *reference) {
		r.afterEach(load, func(it item, _ *pb.Outcome) { clear(it.slot[len(it.slot)&^4095:]) })
	}},
	{"stores only the first group", "history/simple", "C10", func(r *reference) {
		r.after(store, func(j *job) {
			for _, it := range j.items[len(j.Runs[0].Keys):] {
				r.drop(it.key)
			}
		})
	}},
	{"shortens keys", "roundtrip/keys", "C10", func(r *reference) {
		for _, op := range []pb.Op{lookup, load, store, remove} {
			r.beforeEach(op, func(it *item) { it.key = it.key[:31] })
		}
	}},
	{"always hits", "history/simple", "C11", func(r *reference) { r.swapOutcome(lookup, pb.Outcome_OUTCOME_MISS, pb.Outcome_OUTCOME_HIT) }},
	{"forgets what it loads", "history/simple", "C11", func(r *reference) { r.after(load, r.remove) }},
	{pendingBug, "history/simple", "C11", func(r *reference) { r.swapOutcome(lookup, pb.Outcome_OUTCOME_MISS, pb.Outcome_OUTCOME_PENDING) }},
	{"calls a missing chunk loaded", "history/simple", "C12", func(r *reference) { r.swapOutcome(load, pb.Outcome_OUTCOME_MISSING, pb.Outcome_OUTCOME_LOADED) }},
	{"fails a load for one missing chunk", "history/simple", "C12", func(r *reference) {
		r.after(load, func(j *job) {
			if slices.Contains(j.reply.Outcomes, pb.Outcome_OUTCOME_MISSING) {
				j.reply.Error = &pb.Error{Message: "not found"}
			}
		})
	}},
	{"has a short queue", "history/bursts", "C13", func(r *reference) {
		r.after(load, func(j *job) {
			if j.index >= 8 {
				j.reply.Error = &pb.Error{Message: "busy"}
			}
		})
	}},
	{"looks up a call's first 200 keys", "jobs/large", "C13", stopsAfter200(lookup, pb.Outcome_OUTCOME_MISS)},
	{"loads a call's first 200 keys", "jobs/large", "C13", stopsAfter200(load, pb.Outcome_OUTCOME_MISSING)},
	{"stores a call's first 200 keys", "jobs/large", "C13", stopsAfter200(store, pb.Outcome_OUTCOME_STORED)},
	{"refuses a long call", "jobs/large", "C13", func(r *reference) {
		r.after(lookup, func(j *job) {
			if len(j.items) > 1000 {
				j.reply.Error = &pb.Error{Message: "too many arguments"}
			}
		})
	}},
	{"mixes two values of a key", "history/one-key", "C14", func(r *reference) {
		r.beforeEach(store, func(it *item) {
			if old := r.values[it.key]; old != nil {
				it.slot = slices.Concat(old[:len(old)/2], it.slot[len(old)/2:])
			}
		})
	}},
	{"declines without saying so", "history/simple", "C15", func(r *reference) {
		r.after(store, func(j *job) { r.drop(j.items[0].key); j.reply.Outcomes[0] = pb.Outcome_OUTCOME_DECLINED })
	}},
	{"leaves evicted keys in its index", "history/pressure", "C15", func(r *reference) {
		index := map[string]bool{}
		r.beforeEach(store, func(it *item) { index[it.key] = true })
		r.beforeEach(remove, func(it *item) { delete(index, it.key) })
		r.afterEach(lookup, func(it item, outcome *pb.Outcome) {
			if index[it.key] {
				*outcome = pb.Outcome_OUTCOME_HIT
			}
		})
	}},
	{"skips the store of a key that it has evicted", "history/pressure", "C11", remembersEvicted},
	{"skips the store of a key that a soak has evicted", "resources/soak", "C29", remembersEvicted},
	{"applies the mask to the keys", "history/simple", "C16", func(r *reference) {
		r.after(store, func(j *job) {
			for _, run := range j.Runs {
				for i, key := range run.Keys {
					if run.Reachable != nil && !run.Reachable[i] {
						r.drop(string(key))
					}
				}
			}
		})
	}},
	{"takes a hint for a store", "history/simple", "C16", func(r *reference) {
		r.onHint = func(chain *pb.Chain) {
			if key := string(chain.Runs[0].Keys[0]); r.values[key] == nil {
				r.put(key, []byte{0})
			}
		}
	}},
	{"writes past a slot", "history/simple", "C17", func(r *reference) {
		r.afterEach(load, func(it item, _ *pb.Outcome) { clear(it.slot[len(it.slot):min(len(it.slot)+8, cap(it.slot))]) })
	}},
	{"trusts the stored length", "window/wrong-length", "C17", func(r *reference) {
		r.beforeEach(load, func(it *item) { copy(it.slot[:cap(it.slot)], r.values[it.key]) })
	}},
	{"scrambles a store's slot", "history/simple", "C18", func(r *reference) { r.afterEach(store, func(it item, _ *pb.Outcome) { it.slot[0]++ }) }},
	{"keeps the slot, not a copy", "history/simple", "C19", func(r *reference) {
		r.afterEach(store, func(it item, _ *pb.Outcome) { r.values[it.key] = it.slot })
	}},
	{"wipes slots at the next call", "history/simple", "C19", func(r *reference) {
		var last []item
		r.after(load, func(j *job) { last = j.items })
		for _, op := range []pb.Op{store, remove, flush} {
			r.before(op, func(*job) {
				for _, it := range last {
					clear(it.slot)
				}
			})
		}
	}},
	{"ignores deletes", "history/simple", "C20", func(r *reference) { r.handlers[remove] = func(*job) {} }},
	{"ignores resets", "history/erase", "C21", func(r *reference) { r.handlers[reset] = func(*job) {} }},
	{"resets namespaces by prefix", "reset/scope", "C21", func(r *reference) {
		r.before(reset, func(*job) {
			if r.file != "" {
				files, _ := filepath.Glob(r.file + "*")
				for _, file := range files {
					_ = os.Remove(file)
				}
			}
		})
	}},
	{"flushes only one store", "history/simple", "C22", func(r *reference) {
		var queue [][]item
		r.after(store, func(j *job) {
			for i, it := range j.items {
				j.items[i].slot = r.values[it.key]
			}
			r.remove(j)
			queue = append(queue, j.items)
		})
		r.before(flush, func(*job) {
			if len(queue) > 0 {
				r.store(&job{items: queue[0], reply: &pb.Reply{}})
				queue = queue[1:]
			}
		})
	}},
	{"reports a level as a count", "history/simple", "C23", func(r *reference) { r.after(stats, func(j *job) { j.reply.Stats[1].Gauge = false }) }},
	{"removes its file when it stops", "history/restart", "C24", func(r *reference) {
		r.onClose = func() error { _ = os.Remove(r.file); return nil }
	}},
	{"saves only when it stops", "history/restart", "C24", func(r *reference) {
		r.handlers[flush] = func(*job) {}
		r.onClose = func() error { r.flush(&job{reply: &pb.Reply{}}); return nil }
	}},
	{"does not finish its work at a clean stop", "history/restart", "C24", func(r *reference) { r.onClose = func() error { return nil } }},
	{"starts empty after a crash", "history/restart", "C24", func(r *reference) {
		r.onBatch = func(*pb.Batch) {
			if r.open.Generation != 0 && r.calls == 0 {
				r.reset(&job{reply: &pb.Reply{}})
			}
		}
	}},
	{"counts a repeated store twice", "resources/soak", "C29", func(r *reference) {
		r.beforeEach(store, func(it *item) { r.used += len(r.values[it.key]) })
	}},
	{"counts what it finds at the start twice", "resources/soak", "C29", func(r *reference) {
		r.onBatch = func(*pb.Batch) {
			if r.calls == 0 {
				r.used *= 2
			}
		}
	}},
	{"does not count what a reset frees", "resources/soak", "C29", func(r *reference) {
		var used int
		r.before(reset, func(*job) { used = r.used })
		r.after(reset, func(*job) { r.used = used })
	}},
	{"ends the stream with an error", "stop/clean", "C25", func(r *reference) { r.onClose = func() error { return errors.New("unexpected EOF") } }},
}

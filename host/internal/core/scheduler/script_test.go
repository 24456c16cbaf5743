package scheduler_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/sdk"
)

// TestScripts runs the scripts in testdata; -rewrite refreshes their output. Each
// must end with no wrong output, and with nothing held once its requests have ended.
//
//	host [KEY=VALUE...]   start a host with empty pools, on the same store; by default
//	                      blocks=64 (of 4 tokens) chunk=8 seqs=4 budget=64 groups=full;
//	                      pace=STEP+TOKEN gives the engine a time, so that loads race it
//	add NAME PROMPT [out=1] [salt=] [adapter=] [load=] [offload=] [handoff=prefiller|decoder] [peer=]
//	                      PROMPT is like x:16+y:4
//	abort NAME..., finish NAME
//	reset, pause, resume  empty the prefix cache; stop and start using the connector
//	schedule, flush, complete    the parts of a step; complete flushes too
//	retract               the engine loses the step, instead of completing it
//	step [N]              all three; with a pace, complete moves the clock
//	reply OP CHUNK [FAULT] [at=CHUNK]   the connector ends its oldest such call with
//	                      that chunk; see the faults in process_test.go
//	beside                what the scheduler does while a step runs
//	copy                  the host's pending copies end
//	settle                an honest connector does all that it is asked, silently
//	run [FAULT...]        step until all requests end; every call meets the faults
//	tick DURATION, crash, up, evict CHUNK...
//	status, stored        show the requests and counts; show the connector's chunks
//
// A chunk is named after the first request that has its key, as a:8 for the chunk
// that ends at token 8, or a:8/1 for that of group 1.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{t: t, chunkNames: map[sdk.Key]string{}}
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			s.output.Reset()
			first := []string{d.Cmd}
			for _, arg := range d.CmdArgs {
				first = append(first, arg.String())
			}
			for line := range strings.Lines(strings.Join(first, " ") + "\n" + d.Input) {
				s.execute(strings.Fields(line))
				s.check(s.audit())
			}
			return s.output.String()
		})
		s.check(s.auditEnd())
	})
}

type script struct {
	*world
	t          *testing.T
	output     strings.Builder
	names      []string // matches world.requests
	chunkNames map[sdk.Key]string
	step       *kv.Step
}

func (s *script) check(err error) {
	if err != nil {
		s.t.Fatalf("%v, after:\n%s", err, &s.output)
	}
}

func (s *script) say(format string, values ...any) { fmt.Fprintf(&s.output, format+"\n", values...) }

func (s *script) number(text string) int {
	n, err := strconv.Atoi(text)
	s.check(err)
	return n
}

func (s *script) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	s.check(err)
	return d
}

func (s *script) execute(words []string) {
	var args []string
	options := map[string]string{}
	for _, word := range words[1:] {
		if key, value, ok := strings.Cut(word, "="); ok {
			options[key] = value
		} else {
			args = append(args, word)
		}
	}
	switch words[0] {
	case "host":
		s.host(options)
	case "add":
		s.addNamed(args[0], args[1], options)
	case "abort":
		for _, name := range args {
			s.scheduler.Abort(s.requests[slices.Index(s.names, name)])
		}
	case "finish":
		s.scheduler.Finish(s.requests[slices.Index(s.names, args[0])])
	case "reset":
		s.scheduler.Reset()
	case "pause":
		s.tracker.Pause()
	case "resume":
		s.tracker.Resume()
	case "schedule":
		s.showSchedule()
	case "flush":
		s.session.Pump()
	case "complete":
		if len(s.step.Work) > 0 {
			s.tick(s.stepTime(s.step))
		}
		s.complete(s.step)
		s.session.Pump()
	case "beside":
		s.scheduler.Prefetch()
		s.session.Pump()
	case "retract":
		s.scheduler.Retract()
	case "step":
		for range s.number(append(args, "1")[0]) {
			for _, part := range []string{"schedule", "flush", "complete"} {
				s.execute([]string{part})
			}
		}
	case "reply":
		s.replyTo(args[0], args[1], fault(append(args, "")[2]), options["at"])
		s.session.Pump()
	case "copy":
		s.Wait()
		s.session.Pump()
	case "settle":
		s.silently(s.settle)
	case "run":
		s.silently(func() { s.runWith(args) })
	case "tick":
		s.tick(s.duration(args[0]))
	case "crash":
		s.crash()
	case "up":
		s.up()
	case "evict":
		maps.DeleteFunc(s.store, func(key sdk.Key, _ []byte) bool { return slices.Contains(args, s.chunkNames[key]) })
	case "status":
		s.status()
	case "stored":
		s.stored()
	default:
		s.t.Fatalf("unknown command %q", words[0])
	}
}

func (s *script) host(options map[string]string) {
	c, store := smallConfig(), map[sdk.Key][]byte{}
	if s.world != nil {
		s.check(s.auditEnd())
		store = s.store
	}
	for key, value := range options {
		switch key {
		case "blocks":
			c.Cache.Blocks = sdk.Blocks(s.number(value))
		case "chunk":
			c.Cache.ChunkTokens = sdk.Tokens(s.number(value))
		case "seqs":
			c.Scheduler.MaxNumSeqs = s.number(value)
		case "budget":
			c.Scheduler.MaxNumBatchedTokens = sdk.Tokens(s.number(value))
		case "policy":
			c.Scheduler.LoadFailurePolicy = config.LoadFailurePolicy(value)
		case "retention":
			c.Cache.Retention = sdk.Retention(s.number(strings.Replace(value, "dense", "-1", 1)))
		case "revision":
			c.Model.Revision = value
		case "namespace":
			c.Cache.Namespace = value
		case "role":
			s.check(c.Connector.Role.UnmarshalText([]byte(value)))
		case "window": // "narrow" holds one chunk each way
			c.Connector.Window, c.Model.Groups[0].BytesPerToken = 0, 400
		case "pace":
			step, token, _ := strings.Cut(value, "+")
			c.Replay = config.Replay{StepMicros: float64(s.duration(step).Microseconds()), TokenMicros: float64(s.duration(token).Microseconds())}
		case "order":
			c.Scheduler.Policy = config.SchedulingPolicy(value)
		case "groups", "splits":
		default:
			s.t.Fatalf("unknown setting %q", key)
		}
	}
	if groups, ok := options["groups"]; ok {
		c.Model.Groups = nil
		for name := range strings.SplitSeq(groups, "+") {
			g := smallConfig().Model.Groups[0]
			if window, ok := strings.CutPrefix(name, "window:"); ok {
				g.Kind, g.Window = sdk.SlidingWindow, sdk.Tokens(s.number(window))
			} else if name == "recurrent" {
				g = config.Group{Kind: sdk.Recurrent, BlockTokens: c.Cache.ChunkTokens, StateBytes: 64}
			}
			c.Model.Groups = append(c.Model.Groups, g)
		}
	}
	s.world, s.names = newWorld(c, options["splits"] == "fixed", store), nil
	s.watch = s.show
}

func (s *script) addNamed(name, segments string, options map[string]string) {
	var prompt []kv.Token
	for segment := range strings.SplitSeq(segments, "+") {
		letter, count, _ := strings.Cut(segment, ":")
		prompt = append(prompt, slices.Repeat([]kv.Token{kv.Token(letter[0])}, s.number(count))...)
	}
	output := 1
	if text, ok := options["out"]; ok {
		output = s.number(text)
	}
	handOff := map[string]scheduler.HandOff{"prefiller": scheduler.Prefiller, "decoder": scheduler.Decoder}[options["handoff"]]
	r := s.addAs(handOff, prompt, sdk.Tokens(output), kv.Scope{Salt: options["salt"], Adapter: options["adapter"]})
	r.Peer = options["peer"]
	for key, limit := range map[string]**sdk.Tokens{"load": &r.MaxLoad, "offload": &r.MaxOffload} {
		if text, ok := options[key]; ok {
			*limit = new(sdk.Tokens(s.number(text)))
		}
	}
	s.names = append(s.names, name)
	for end := s.layout.HitAlignment; end <= r.PromptTokens; end += s.layout.HitAlignment {
		for group := range s.layout.Groups {
			if key := r.Sequence.Key(group, end); s.chunkNames[key] == "" {
				s.chunkNames[key] = strings.TrimSuffix(fmt.Sprintf("%s:%d/%d", name, end, group), "/0")
			}
		}
	}
}

func (s *script) replyTo(op, chunk string, f fault, at string) {
	i := slices.IndexFunc(s.calls(), func(c *call) bool {
		return c.Op.String() == op && slices.Contains(strings.Fields(s.describe(c.Chunks)), chunk)
	})
	if i < 0 {
		s.t.Fatalf("no %s of %s is open, after:\n%s", op, chunk, &s.output)
	}
	chunks := s.calls()[i].Chunks
	s.process.reply(s.calls()[i], func(n int) fault {
		if at != "" && s.chunkNames[chunks[n].Key] != at {
			return honest
		}
		return f
	})
}

// runWith takes faults like lookup:hit and load:error.
func (s *script) runWith(faults []string) {
	calls := map[string]int{}
	for steps := 0; s.scheduler.Unfinished() > 0 || !s.tracker.Idle(); steps++ {
		if steps == 1000 {
			s.t.Fatalf("the requests never end, after:\n%s", &s.output)
		}
		s.complete(s.schedule())
		for s.session.Pump(); len(s.calls())+len(s.copies) > 0; s.session.Pump() {
			if len(s.copies) > 0 {
				s.copy(0)
				continue
			}
			op, f := s.calls()[0].Op.String(), honest
			for _, candidate := range faults {
				if rest, ok := strings.CutPrefix(candidate, op+":"); ok {
					f = fault(rest)
					calls[candidate]++
				}
			}
			s.process.reply(s.calls()[0], func(int) fault { return f })
		}
		s.tick(time.Millisecond)
	}
	for _, f := range faults {
		s.say("%s happened %d times", f, calls[f])
	}
}

func (s *script) showSchedule() {
	s.step = s.schedule()
	var work []string
	for _, w := range s.step.Work {
		i := slices.IndexFunc(s.requests, func(r *scheduler.Request) bool { return r.Sequence == w.Sequence })
		work = append(work, fmt.Sprintf("%s %d-%d", s.names[i], w.From, w.To))
	}
	if len(work) > 0 {
		s.say("compute %s", strings.Join(work, ", "))
	}
}

func (s *script) show(what string, chain uint64, chunks []sdk.Chunk) {
	switch {
	case what == "hint":
		s.say("hint %s", s.names[chain-1])
	case len(chunks) > 0 && chunks[0].Peer != "":
		s.say("%s %s from %s", what, s.describe(chunks), chunks[0].Peer)
	default:
		s.say("%s %s", what, s.describe(chunks))
	}
}

func (s *script) silently(do func()) {
	s.watch = func(string, uint64, []sdk.Chunk) {}
	do()
	s.watch = s.show
}

func (s *script) describe(chunks []sdk.Chunk) string {
	var names []string
	for _, chunk := range chunks {
		name, ok := s.chunkNames[chunk.Key]
		if !ok {
			name = "(output)"
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

func (s *script) status() {
	for i, r := range s.requests {
		line := fmt.Sprintf("%s: %v", s.names[i], r.State)
		if r.State == scheduler.Admitted && r.Computed() > 0 {
			line += fmt.Sprintf(" at %d", r.Computed())
		}
		if r.State == scheduler.Admitted {
			line += ", " + r.Phase()
		}
		if r.LocalHit+r.ExternalHit > 0 {
			line += fmt.Sprintf(", hit %d local + %d external", r.LocalHit, r.ExternalHit)
		}
		if r.HandOff == scheduler.Prefiller {
			line += fmt.Sprintf(", stores done: %v, lost: %v", r.Receipt.Done(), r.Receipt.Lost())
		}
		if r.Err != nil {
			line += fmt.Sprintf(" (%v)", r.Err)
		}
		s.say("%s", line)
	}
	l, line := s.tracker.Counts, fmt.Sprintf("%d blocks held", s.cache.Held())
	counts := map[string]int64{
		"prompt tokens": s.scheduler.Counts.PromptTokens, "preemptions": s.scheduler.Counts.Preemptions,
		"load failures": l.LoadFailures, "store failures": l.StoreFailures, "rejected": l.Rejected, "evicted": l.Evicted,
		"dropped": l.Dropped, "timeouts": l.Timeouts, "overtaken": s.scheduler.Counts.OvertakenTokens, "breaker openings": l.BreakerOpenings,
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if counts[name] > 0 {
			line += fmt.Sprintf("; %s %d", name, counts[name])
		}
	}
	s.say("%s", line)
}

func (s *script) stored() {
	var chunks []sdk.Chunk
	for key := range s.store {
		chunks = append(chunks, sdk.Chunk{Key: key})
	}
	order := func(chunk sdk.Chunk) string {
		request, rest, _ := strings.Cut(s.chunkNames[chunk.Key], ":")
		end, group, _ := strings.Cut(rest, "/")
		return fmt.Sprintf("%s %1s %5s", request, group, end)
	}
	slices.SortFunc(chunks, func(a, b sdk.Chunk) int { return strings.Compare(order(a), order(b)) })
	s.say("stored [%s]", s.describe(chunks))
}

package conformance

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// stage has the processes of a case that plays histories. Starting one is slow, so they
// go on from one history to the next, and so does whatever they have leaked.
type stage struct {
	*trial
	sessions [2]*session
	// left has the keys that may still be in the store, by the ending of their namespace.
	left map[string]map[sdk.Key]bool
	// usual is about how long each kind of call takes.
	usual map[pb.Op]time.Duration

	keptAny, sawEviction bool
}

// searchingCases are the nine of histories, four of interruptions and two of resources.
const searchingCases = 15

// share is how long one case may search.
func (s *suite) share() time.Duration { return s.Search / searchingCases }

// scaled is the usual amount of some work, or less in a search that is shorter than the default.
func (s *suite) scaled(usual int) int {
	return int(float64(usual) * min(1, s.Search.Seconds()/DefaultSearch.Seconds()))
}

// budget returns a function that says whether a case should go on after so many rounds.
// It goes on for its share of the time. A busy machine should not make a default run blind,
// so a case that has not yet done its usual number of rounds may take several times as long.
func (s *suite) budget(usual int) func(done int) bool {
	const fewest, overtime = 2, 10
	began, share := time.Now(), min(s.Search, DefaultSearch)/searchingCases
	return func(done int) bool {
		spent := time.Since(began)
		return done < min(fewest, usual) || spent < s.share() || done < s.scaled(usual) && spent < overtime*share
	}
}

// search plays histories, and reports whether the connector ran out of room. Each has
// the seed after that of the one before, so any of them can be made the first.
func (t *trial) search(usual int, drawMix mixer) (sawEviction bool) {
	traits := t.traits()
	can := abilities{
		Declared: traits, mayReset: t.mayReset(),
		// A cluster that its clients' memory makes up takes a while to notice that one has gone.
		mayKill:      t.Spec.Attach == "" && (traits.Persistent || !traits.Shared),
		twoProcesses: t.Spec.Attach == "" && traits.Shared && t.secondProcessRefusal() == "",
	}
	t.discard()
	s := &stage{trial: t, left: map[string]map[sdk.Key]bool{}, usual: map[pb.Op]time.Duration{}}
	defer s.vacateAll()

	for goOn := t.budget(usual); goOn(t.result.Histories); {
		p := newPlay(s, drawHistory(t.Seed+uint64(t.result.Histories), drawMix, can))
		if failure := s.attempt(p); failure != nil {
			failure = s.shrink(p, failure)
			failure.Seed = p.history.seed
			s.try(s.sweep)
			t.result.Status, t.result.Note, t.result.Failure = Failed, "", failure
			runtime.Goexit()
		}
		t.result.Histories++
	}
	s.sweep()
	for _, s.current = range s.sessions {
		s.discard()
	}
	t.skipUnless(s.keptAny, "it declared declines_stores, and declined every chunk")
	return s.sawEviction
}

// attempt plays a history, and returns how it failed if it did.
func (s *stage) attempt(p *play) *Failure {
	failure := s.try(func() {
		p.run()
		s.sweepSeats()
	})
	if failure != nil {
		failure.Story = s.mask(p.story())
	}
	return failure
}

// try runs f, and returns its failure in place of failing the case.
func (s *stage) try(f func()) *Failure {
	s.untilExit(f)
	s.abortOn(errors.Join(s.err, s.ctx.Err()))
	failure := s.result.Failure
	if failure != nil {
		s.result.Status, s.result.Failure = Passed, nil
		s.vacateAll()
	}
	return failure
}

// seat returns a process with this namespace and role, and starts one if the seat has another or none.
func (s *stage) seat(seat int, ending string, role sdk.Role) *session {
	namespace := s.report.Namespace + ending
	s.current = s.sessions[seat]
	if s.current == nil || s.current.namespace != namespace || s.current.role != role {
		s.sessions[seat] = nil
		s.wantNotices = s.traits().Notices
		s.reopen(role, namespace)
		s.sessions[seat] = s.current
	}
	return s.current
}

func (s *stage) vacate(seat int) {
	s.current, s.sessions[seat] = s.sessions[seat], nil
	s.kill()
}

func (s *stage) vacateAll() {
	s.kill() // It may have failed to open, and so have no seat.
	for seat := range s.sessions {
		s.vacate(seat)
	}
}

func (s *stage) litter(ending string, key sdk.Key) {
	if s.left[ending] == nil {
		s.left[ending] = map[sdk.Key]bool{}
	}
	s.left[ending][key] = true
}

// sweepSeats deletes what was left in the namespaces that have a process. Each may have copies of its own.
func (s *stage) sweepSeats() {
	for ending, keys := range s.left {
		for _, s.current = range s.sessions {
			if s.current == nil || s.current.namespace != s.report.Namespace+ending {
				continue
			}
			for key := range keys {
				s.stored[&chunk{key: key}] = true
			}
			s.cleanUp()
			s.flush()
			delete(s.left, ending)
		}
	}
}

// sweep deletes all that was left.
func (s *stage) sweep() {
	for ending := range s.left {
		if s.traits().Persistent || s.traits().Shared {
			s.seat(0, ending, sdk.Both)
			s.sweepSeats()
		}
	}
	clear(s.left)
}

// secondProcessRefusal says why two processes cannot run with the same options, or "" if they can.
func (t *trial) secondProcessRefusal() string {
	if t.refusesTwo == nil {
		t.inAnotherProcess(func() { t.refusesTwo = new(t.open(t.Spec, t.report.Namespace).Error.GetMessage()) })
	}
	return *t.refusesTwo
}

// inAnotherProcess keeps the current process alive while f opens and uses others.
func (t *trial) inAnotherProcess(f func()) {
	first := t.session()
	t.current = nil
	defer func() {
		t.kill()
		t.current = first
	}()
	f()
	t.discard()
}

// shrink looks for a shorter history that breaks the same rule, and returns its failure.
// It first keeps only the key at fault, then cuts out ever shorter runs of actions, as delta
// debugging does, and then single keys. The verdict stands whatever it finds.
func (s *stage) shrink(best *play, failure *Failure) *Failure {
	if s.hung {
		return failure // Each attempt would take as long again.
	}
	defer func(began time.Time, waited bool) {
		s.shrinkTime -= time.Since(began)
		s.hung, s.waitedInVain = false, waited
	}(time.Now(), s.waitedInVain)
	deadline := time.Now().Add(s.shrinkTime / 2) // Later failures get the rest.

	tries := 1
	fails := func(actions []action) bool {
		h := best.history
		h.actions = actions
		for try := 0; try < tries && time.Now().Before(deadline) && !s.hung; try++ {
			p := newPlay(s, h)
			p.patience = min(s.Timeout, time.Second/4)
			if s.try(s.sweep) != nil {
				return false
			}
			if again := s.attempt(p); again != nil && again.Rule == failure.Rule {
				if s.waitedInVain {
					again.Expected = failure.Expected // It has the real patience.
				}
				p.history.actions = actions[:p.played]
				best, failure = p, again
				return true
			}
		}
		return false
	}
	if !fails(best.history.actions[:best.played]) {
		tries = 4 // It is a race.
	}
	if culprit := best.culprit; culprit != nil {
		fails(withKeys(best.history.actions, func(key int) bool { return key == culprit.index }))
	}
	for run := len(best.history.actions) / 2; run > 0; run /= 2 {
		for end := len(best.history.actions); end > 0; end -= run {
			end = min(end, len(best.history.actions))
			fails(slices.Delete(slices.Clone(best.history.actions), max(end-run, 0), end))
		}
	}
	for doomed := range best.history.keys {
		if slices.ContainsFunc(best.history.actions, func(a action) bool { return slices.Contains(a.keys, doomed) }) {
			fails(withKeys(best.history.actions, func(key int) bool { return key != doomed }))
		}
	}
	return failure
}

// withKeys takes the other keys out of each action, and drops those that then have none.
func withKeys(actions []action, keep func(key int) bool) (kept []action) {
	for _, a := range actions {
		had := len(a.keys)
		a.keys = slices.DeleteFunc(slices.Clone(a.keys), func(key int) bool { return !keep(key) })
		if had == 0 || len(a.keys) > 0 {
			kept = append(kept, a)
		}
	}
	return kept
}

// Package conformance checks a connector against the rules of docs/contract.md.
// It starts the real executable and speaks the raw stream, so it serves
// connectors in any language. `kvhost conform` runs the same cases.
//
// A connector in Go needs two functions in a test file:
//
//	func TestMain(m *testing.M) { conformance.Main(m, plugin) }
//
//	func TestConformance(t *testing.T) { conformance.Test(t, conformance.Config{}) }
package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/launch"
)

// Config says which connector to check, and how. The connector must have room
// for 16 MiB in 512 values.
type Config struct {
	// Spec selects the connector and gives its options. Without a Name, Path or
	// Attach it is the running program, which must serve the plugin; see [Main].
	// Its Role, LookupTimeout and JobTimeout are not used.
	Spec      sdk.Spec
	Discovery sdk.Discovery
	// Dir is the directory that relative paths in the options start at.
	Dir string
	// Seed decides the histories; 0 picks one. The namespace, and so the keys, are
	// new in every run.
	Seed uint64
	// Search is about how long all the random histories and the soak take together;
	// 25 seconds by default. However short it is, each case plays two histories.
	Search time.Duration
	// Filter is a regular expression. Only cases whose name it matches run.
	Filter string
	// Destructive allows the cases that could drop others' data from a shared store.
	Destructive bool
	// Timeout bounds each wait for the connector; 30 seconds by default.
	Timeout time.Duration
	// Pressure is how much the eviction cases store; 64 MiB by default.
	Pressure sdk.Size
	// ChunkSize is the largest chunk of the model that the connector is meant for.
	// A value of that size is tested, besides the usual ones of up to 32 MiB.
	ChunkSize sdk.Size
	// StopStore and StartStore, if set, are called by the cases about outages. Each
	// returns once the store is down, or is ready again.
	StopStore, StartStore func(context.Context) error
	// Logger, if set, gets the connector's log.
	Logger hclog.Logger
	// Progress, if set, is called as each case ends.
	Progress func(Result)

	noShrinking bool
}

// DefaultSearch keeps a whole run under a minute on a local store.
const DefaultSearch = 25 * time.Second

// largestChunk bounds memory: the suite holds about six copies of a value.
const largestChunk sdk.Size = 2 << 30

// ErrNoCases marks a filter that matches no case.
var ErrNoCases = errors.New("matches no case")

// Run checks a connector. A broken rule is a failed case in the report. An error
// means that there is no verdict: the connector was not found, it refused the
// given options ([client.ErrRefused]), the filter is bad, or ctx ended.
func Run(ctx context.Context, config Config) (Report, error) {
	s, err := newSuite(ctx, config)
	if err != nil {
		return s.report, err
	}
	defer s.close()
	for _, c := range s.cases {
		if s.report.Stopped != "" {
			break
		}
		result, err := s.run(c)
		if err != nil {
			return s.report, err
		}
		s.report.Results = append(s.report.Results, result)
	}
	return s.report, nil
}

// suite is one run. Its cases share a process for as long as they pass.
type suite struct {
	Config
	ctx    context.Context
	launch launch.Config
	cases  []testCase
	report Report

	current *session
	// spare is the window of a process that has gone.
	spare *window
	// opened is set once the connector has taken the configured options.
	opened   bool
	timeouts int
	keysMade int
	// refusesTwo is nil until a second process has been tried beside a first.
	refusesTwo *string
	// shrinkTime is what is left for shrinking the histories that fail.
	shrinkTime time.Duration
	// secrets has an entry for each process that was opened.
	secrets []*launch.Secrets
}

// newSuite returns a suite even with an error, for the sake of its report.
func newSuite(ctx context.Context, config Config) (*suite, error) {
	s := &suite{Config: config, ctx: ctx}
	if s.Spec.Name == "" && s.Spec.Path == "" && s.Spec.Attach == "" {
		self, err := os.Executable()
		if err != nil {
			return s, fmt.Errorf("finding this program, to start it as the connector: %w", err)
		}
		s.Spec.Path = sdk.Path(self)
	}
	s.Timeout = cmp.Or(s.Timeout, 30*time.Second)
	s.Search = cmp.Or(s.Search, DefaultSearch)
	if !s.noShrinking {
		s.shrinkTime = 16 * time.Second
	}
	s.Pressure = cmp.Or(s.Pressure, 64<<20)
	s.Seed = cmp.Or(s.Seed, 1+mathrand.Uint64N(1e9))
	// The suite judges answers, not speed, so the connector is told not to hurry.
	s.Spec.Role, s.Spec.LookupTimeout, s.Spec.JobTimeout = sdk.Both, s.Timeout, s.Timeout
	s.Spec = client.WithDefaults(s.Spec)
	s.report = Report{Connector: s.Spec.ID, Seed: s.Seed, Namespace: "conform-" + strings.ToLower(rand.Text()[:12])}

	if s.ChunkSize > largestChunk {
		return s, fmt.Errorf("a chunk of %v is too large to test; use at most %v", s.ChunkSize, largestChunk)
	}
	if (s.StopStore == nil) != (s.StartStore == nil) {
		return s, errors.New("an outage needs both a way to stop the store and a way to start it")
	}
	filter, err := regexp.Compile(s.Filter)
	if err != nil {
		return s, fmt.Errorf("the filter is not a regular expression: %w", err)
	}
	s.cases = slices.DeleteFunc(slices.Clone(cases), func(c testCase) bool { return !filter.MatchString(c.name) })
	if len(s.cases) == 0 {
		return s, fmt.Errorf("the filter %q %w; names look like %q", s.Filter, ErrNoCases, cases[0].name)
	}
	if s.Spec.Attach == "" {
		logger := cmp.Or(s.Logger, hclog.NewNullLogger()).Named(s.Spec.ID)
		if s.launch, err = launch.Resolve(s.Spec, s.Discovery, logger); err != nil {
			return s, fmt.Errorf("connector %q: %w", s.Spec.ID, err)
		}
	}
	return s, nil
}

func (s *suite) run(c testCase) (Result, error) {
	began := time.Now()
	t := newTrial(s, c)
	t.untilExit(func() {
		c.run(t)
		t.finish()
	})
	if err := cmp.Or(s.ctx.Err(), t.err); err != nil {
		s.kill()
		return Result{}, err
	}
	if t.result.Status == Failed {
		t.result.Rule = t.result.Failure.Rule
		if t.hung || t.waitedInVain {
			s.timeouts++
		}
		s.kill()
		s.considerStopping()
	} else if s.current != nil && s.current.special {
		s.discard()
	}
	t.result.Seconds = time.Since(began).Seconds()
	if s.Progress != nil {
		s.Progress(t.result)
	}
	return t.result, nil
}

// considerStopping spares the user a long wait for failures that say nothing new.
func (s *suite) considerStopping() {
	const mostTimeouts = 3
	switch {
	case !s.opened:
		s.report.Stopped = "the connector does not open"
	case s.timeouts >= mostTimeouts:
		s.report.Stopped = fmt.Sprintf("%d cases ran out of time", s.timeouts)
	}
}

// discard stops the current process politely, without judging how it goes.
func (s *suite) discard() {
	if s.current != nil {
		s.current.drain(s.ctx, s.Spec.StopTimeout)
	}
	s.kill()
}

func (s *suite) kill() {
	if s.current != nil && !s.current.closed {
		s.current.close()
		s.retire(s.current.window)
	}
	s.current = nil
}

func (s *suite) close() {
	s.discard()
	if s.spare != nil {
		_ = s.spare.Close()
	}
}

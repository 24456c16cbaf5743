package conformance

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// trial is one case in progress. As with testing.T, failing or skipping ends the
// case's goroutine.
type trial struct {
	*suite
	testCase
	result Result
	// err ends the whole run without a verdict.
	err error

	random *rand.Rand
	// stored is deleted when the case ends.
	stored map[*chunk]bool
	// step, if set, tells a failure what came before the call that it is about.
	step string
	// maxValue, extraEnv and wantNotices are for the processes that the case starts.
	maxValue    int
	extraEnv    []string
	wantNotices bool
	// largeSlots is how many values of maxValue their windows must hold at once.
	largeSlots int
	// generation is for the next process alone: not 0 if it replaces one that died.
	generation uint64
	// hung is set if a reply never came, and waitedInVain if an answer never changed.
	hung, waitedInVain bool
}

func newTrial(s *suite, c testCase) *trial {
	return &trial{
		suite: s, testCase: c, result: Result{Name: c.name, Rule: c.rule, Status: Passed},
		random: rand.New(rand.NewPCG(s.Seed, 0)), stored: map[*chunk]bool{}, maxValue: largestValue,
	}
}

// untilExit runs f until it returns, fails, skips or aborts.
func (t *trial) untilExit(f func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		f()
	}()
	<-ended
}

// fail blames the case's own rule.
func (t *trial) fail(sent any, expected string, got any) { t.breach(t.rule, sent, expected, got) }

func (t *trial) breach(rule string, sent any, expected string, got any) {
	t.result.Status, t.result.Note = Failed, ""
	t.result.Failure = &Failure{Rule: rule, Sent: fmt.Sprint(sent), Expected: expected, Got: t.mask(fmt.Sprint(got))}
	if found, ok := got.(finding); ok {
		t.result.Failure.Cause, t.result.Failure.Fix = found.cause, found.fix
	}
	if t.step != "" {
		t.result.Failure.Sent += ", " + t.step
	}
	runtime.Goexit()
}

func (t *trial) mask(text string) string {
	for _, secrets := range t.secrets {
		text = secrets.Mask(text)
	}
	return text
}

func (t *trial) skipUnless(condition bool, reason string) {
	if !condition {
		t.result.Status, t.result.Note = Skipped, reason
		runtime.Goexit()
	}
}

func (t *trial) abortOn(err error) {
	if err != nil {
		t.err = err
		runtime.Goexit()
	}
}

func (t *trial) needOwnProcess() {
	t.skipUnless(t.Spec.Attach == "", "an attached connector cannot be started or killed")
}

func (t *trial) ownsStore() bool { return !t.traits().Shared || t.Destructive }

func (t *trial) mayReset() bool { return t.traits().CanReset && t.ownsStore() }

func (t *trial) needOwnStore() {
	t.skipUnless(t.ownsStore(), "it could drop others' data from a shared store; allow that with --destructive")
}

func (t *trial) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		t.abortOn(t.ctx.Err())
	}
}

// finish deletes what the case stored. The round trip also brings out any
// stray reply or write that was on its way.
func (t *trial) finish() {
	if t.current == nil {
		return
	}
	t.cleanUp()
	t.audit()
}

// traits returns what the connector declares under the configured options.
func (t *trial) traits() Declared {
	if !t.opened {
		t.session()
	}
	return t.report.Declared
}

// session returns the current session, and opens the usual one if there is none.
func (t *trial) session() *session {
	if t.current != nil {
		return t.current
	}
	answer := t.open(t.Spec, t.report.Namespace)
	t.current.special = t.wantNotices || t.maxValue != largestValue || t.extraEnv != nil
	switch {
	case answer.Error == nil:
		t.opened = true
		t.report.Declared = Declared{
			CanReset: answer.CanReset, CanFlush: answer.CanFlush, CanStats: answer.CanStats,
			DeclinesStores: answer.DeclinesStores, Persistent: answer.Persistent, Shared: answer.Shared,
			OrderedBatches: answer.OrderedBatches, LookupSources: answer.LookupSources,
			Notices: answer.Notices, CanDropTenant: answer.CanDropTenant,
			ReadsPeers: answer.ReadsPeers, PeerAddress: answer.PeerAddress, ExplainsFailures: answer.ExplainsFailures,
		}
	case !t.opened:
		t.abortOn(fmt.Errorf("connector %q: %w: %s", t.Spec.ID, client.ErrRefused, answer.Error.Message))
	default:
		t.fail("Open, with options that it took before", "Opened without an error", describeError(answer.Error))
	}
	return t.current
}

// reopen replaces the current process with one that has another role or namespace.
func (t *trial) reopen(role sdk.Role, namespace string) {
	t.traits()
	spec := t.Spec
	spec.Role = role
	if refusal := t.open(spec, namespace).Error; refusal != nil {
		t.breach("C4", fmt.Sprintf("Open with the role %v and the namespace %s", role, shortened(namespace)), "Opened without an error", describeError(refusal))
	}
}

// open replaces the current process, and returns the new one's answer to Open.
func (t *trial) open(spec sdk.Spec, namespace string) *pb.Opened {
	t.discard()
	window, err := t.windowOf(t.windowSize())
	t.abortOn(err)
	plugin, err := t.dial(window.Path(), sdk.ContractVersion)
	if err == nil {
		err = t.learnSecrets(plugin, spec)
	}
	if err != nil {
		t.retire(window)
		t.breach("C1", "a start of the process", "the handshake line, and an answer to Describe", err)
	}
	env := sdk.Env{Namespace: namespace, Dir: t.Dir, Discovery: t.Discovery, MaxValueBytes: t.maxValue, Generation: t.generation}
	t.generation = 0
	if t.wantNotices {
		env.Notify = func(sdk.Notice) {} // It only asks: accept reads them off the stream.
	}
	t.current, err = newSession(plugin, window, spec, env)
	t.abortOn(err)
	message, err := t.current.receive(t.ctx, time.Now().Add(t.Spec.StartTimeout))
	if err != nil {
		t.breach("C4", "Open", "Opened", t.explain(err))
	}
	if message.GetOpened() == nil {
		t.breach("C4", "Open", "Opened, before anything else", message)
	}
	plugin.Secrets.MaskError(message.GetOpened().Error)
	return message.GetOpened()
}

// learnSecrets kills the plugin if it fails.
func (t *trial) learnSecrets(plugin *launch.Plugin, spec sdk.Spec) error {
	ctx, cancel := context.WithTimeout(t.ctx, t.Spec.StartTimeout)
	defer cancel()
	description, err := plugin.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		plugin.Kill()
		return err
	}
	plugin.Secrets.Learn(description, spec.Options)
	t.secrets = append(t.secrets, plugin.Secrets)
	return nil
}

func (t *trial) dial(window string, versions ...int) (*launch.Plugin, error) {
	if t.Spec.Attach != "" {
		return launch.Attach(string(t.Spec.Attach))
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.Spec.StartTimeout)
	defer cancel()
	config := t.launch
	config.Window, config.Versions = window, versions
	config.Env = slices.Concat(config.Env, t.extraEnv)
	return launch.Start(ctx, config)
}

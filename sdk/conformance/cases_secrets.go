package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about secret options. Each process's log, errors and reasons are searched
// for them as they are masked, so a leak never reaches the report.

// plantedSecret is no valid host name, in case a secret option is an address.
const plantedSecret = "do-not-print-me!"

func (t *trial) secretOptions() []*pb.Option {
	options := slices.DeleteFunc(t.description().Options, func(o *pb.Option) bool { return !o.Secret })
	t.skipUnless(len(options) > 0, "it declared no secret option")
	return options
}

// expectNoLeak judges the processes of the run, from the one numbered first on.
func (t *trial) expectNoLeak(first int, sent string) {
	t.discard()
	for _, secrets := range t.secrets[first:] {
		if leak := secrets.Leak(); leak != nil {
			t.fail(sent, fmt.Sprintf("no log line or error with the value of %q", leak.Option), leak.Text)
		}
	}
}

func secretInRefusal(t *trial) {
	options := t.Spec.Options
	for _, option := range t.secretOptions() {
		options = withOption(options, option.Name, plantedSecret)
	}
	first := len(t.secrets)
	t.refusal(options)
	t.expectNoLeak(first, "Open with an unknown option, and values for the secret ones")
}

// secretInLog works at the most talkative log level, first with the configured
// options and then with a value planted in each secret one that they leave out.
// It comes last, and also judges what earlier cases made the connector say.
func secretInLog(t *trial) {
	planted := t.Spec
	for _, option := range t.secretOptions() {
		if !hasOption(planted.Options, option.Name) {
			planted.Options = withOption(planted.Options, option.Name, plantedSecret)
		}
	}
	t.extraEnv = []string{"KVHOST_PLUGIN_LOG_LEVEL=trace"}
	t.discard()
	t.mixedTraffic()
	t.provokeTexts()

	// A store may well refuse a made-up secret, at once or at each call.
	if t.open(planted, t.report.Namespace).Error == nil {
		t.provokeTexts()
	}
	t.expectNoLeak(0, "Open with values for the secret options, and calls, at the log level trace")
}

// provokeTexts makes the calls that give a connector something to say, however they
// end: each required one, a load that fails, and the one that reports health.
func (t *trial) provokeTexts() {
	chunks := t.smallChunks(2)
	t.do(newCall(opStore, chunks...))
	if t.traits().CanFlush {
		t.do(newCall(opFlush))
	}
	t.do(newCall(opLookup, chunks...))
	t.load(chunks[0], t.rivals(chunks[1:], smallPayload/2)[0])
	if t.traits().CanStats {
		t.do(newCall(opStats))
	}
	t.cleanUp()
}

// hasOption reports whether a dotted name is set. One in a section that is left out
// counts as set, since giving it a value would switch the section on.
func hasOption(options map[string]any, name string) bool {
	head, rest, nested := strings.Cut(name, ".")
	for key, value := range options {
		if strings.EqualFold(key, head) {
			inner, _ := value.(map[string]any)
			return !nested || hasOption(inner, rest)
		}
	}
	return nested
}

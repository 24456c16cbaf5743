package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// The cases about starting, opening and stopping.

func handshake(t *trial) { t.session() }

func versions(t *trial) {
	const unheardOf = 9999
	t.needOwnProcess()
	t.traits()
	plugin, err := t.dial("", unheardOf, sdk.ContractVersion)
	sent, expected := fmt.Sprintf("an offer of versions %d and %d", sdk.ContractVersion, unheardOf), fmt.Sprintf("version %d", sdk.ContractVersion)
	if err != nil {
		t.fail(sent, expected, err)
	}
	if plugin.Kill(); plugin.Version != sdk.ContractVersion {
		t.fail(sent, expected, fmt.Sprintf("version %d", plugin.Version))
	}

	sent, expected = fmt.Sprintf("an offer of version %d alone", unheardOf), "a handshake line with a version of its own"
	if plugin, err = t.dial("", unheardOf); err == nil {
		plugin.Kill()
		t.fail(sent, expected, fmt.Sprintf("version %d", plugin.Version))
	}
	if !strings.Contains(err.Error(), "speaks contract version") {
		t.fail(sent, expected, err)
	}
}

func (t *trial) description() *pb.Description {
	plugin := t.session().plugin
	ctx, cancel := context.WithTimeout(t.ctx, t.Timeout)
	defer cancel()
	description, err := plugin.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		t.breach("C3", "Describe, during a session", "a Description", err)
	}
	return description
}

func describe(t *trial) {
	description := t.description()
	if description.Name == "" {
		t.fail("Describe", "a name", "none")
	}
	seen := map[string]bool{}
	for _, option := range description.Options {
		switch {
		case option.Name == "" || seen[option.Name]:
			t.fail("Describe", "each option to have a name of its own", fmt.Sprintf("the option %q", option.Name))
		case option.DefaultJson == "":
		case option.Secret:
			t.fail("Describe", "no default for a secret option", fmt.Sprintf("one for %q", option.Name))
		case !json.Valid([]byte(option.DefaultJson)):
			t.fail("Describe", fmt.Sprintf("the default of %q to be JSON", option.Name), option.DefaultJson)
		}
		seen[option.Name] = true
	}
}

func oddNamespace(t *trial) {
	t.reopen(sdk.Both, t.report.Namespace+"/a b/../*?[%s]:{é}")
	t.roundTrip(t.smallChunks(4)...)
}

func roles(t *trial) {
	t.reopen(sdk.Consumer, t.report.Namespace)
	t.expectAbsent(t.smallChunks(4)...)
	t.reopen(sdk.Producer, t.report.Namespace)
	store := newCall(opStore, t.smallChunks(4)...)
	t.do(store)
	t.expectStored(store)
	t.flush()
}

const unknownKey = "no_such_option"

// refusal opens the connector with an unknown key added to options.
func (t *trial) refusal(options map[string]any) {
	t.traits()
	spec := t.Spec
	spec.Options = withOption(options, unknownKey, 1)
	opened := t.open(spec, t.report.Namespace)
	t.kill()
	sent, expected := fmt.Sprintf("Open with the option %q", unknownKey), "an error that names the option"
	if opened.Error == nil {
		t.fail(sent, expected, "Opened without an error")
	}
	if !strings.Contains(opened.Error.Message, unknownKey) {
		t.fail(sent, expected, describeError(opened.Error))
	}
}

func unknownOption(t *trial) { t.refusal(t.Spec.Options) }

// withOption returns a copy of options with a value at a dotted name.
func withOption(options map[string]any, name string, value any) map[string]any {
	head, rest, nested := strings.Cut(name, ".")
	if nested {
		inner, _ := options[head].(map[string]any)
		value = withOption(inner, rest, value)
	}
	changed := map[string]any{}
	maps.Copy(changed, options)
	changed[head] = value
	return changed
}

// cleanExit also listens for a late reply or write, until the stream ends.
func cleanExit(t *trial) {
	t.mixedTraffic()
	t.pause(afterglow)
	chunks := t.smallChunks(16)
	t.send(t.batch(slices.Concat(split(opLookup, chunks, 2), split(opLoad, chunks, 2), split(opDelete, chunks, 2))...))
	t.stop()

	// A frozen process would never take the request to shut down.
	plugin := t.current.plugin
	watchdog := time.AfterFunc(t.Timeout, plugin.Kill)
	plugin.Shutdown()
	watchdog.Stop()
	err := plugin.ExitError()
	t.kill()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && !exit.Exited() {
		t.result.Note = "it did not exit by itself after the stream ended: " + exit.Error()
	} else if err != nil {
		t.fail("the end of the host's side of the stream, then Shutdown", "exit status 0", err)
	}
}

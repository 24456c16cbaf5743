package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

// This file tells what happened in a history that failed.

// event is a line of the story.
type event struct {
	at   tick
	by   *process
	what string
}

func (p *play) tell(by *process, format string, args ...any) {
	p.events = append(p.events, event{p.model.tick(), by, fmt.Sprintf(format, args...)})
}

func (by *process) setting() (text string) {
	if by.namespace > 0 {
		text += " in the other namespace"
	}
	if by.role != sdk.Both {
		text += " as a " + by.role.String()
	}
	return text
}

func (p *play) name(r *record) string { return fmt.Sprintf("call %d", slices.Index(p.records, r)+1) }

func (p *play) keyName(k *keyState) string {
	return fmt.Sprintf("k%d%s", k.index, strings.Repeat("'", k.namespace))
}

func (p *play) keyNames(keys []*keyState) string {
	const most = 4
	var names []string
	for i, k := range keys {
		if i < most || k == p.culprit {
			names = append(names, p.keyName(k))
		}
	}
	if len(names) < len(keys) {
		names = append(names, fmt.Sprintf("and %d more", len(keys)-len(names)))
	}
	return strings.Join(names, " ")
}

func (p *play) describe(r *record) string {
	text := fmt.Sprintf("%s, %v", p.name(r), r.op)
	if len(r.chunks) > 0 {
		text += " " + p.keyNames(r.keys)
	}
	if r.op == opStore {
		text += fmt.Sprintf(", value %d", r.value)
	}
	for number, tenant := range p.tenants {
		if number > 0 && tenant == r.tenant {
			text += fmt.Sprintf(", tenant %d", number)
		}
	}
	if r.spoiled {
		text += ", the first into a slot of the wrong length"
	}
	if r.cancelled {
		text += ", cancelled"
	}
	return text
}

// ending gives the reply, or only the part of it that is about the key at fault.
func (p *play) ending(r *record) string {
	switch i := slices.Index(r.keys, p.culprit); {
	case r.reply == nil:
		return "no reply"
	case r.reply.Error != nil:
		return fmt.Sprintf("the error %.80q", r.reply.Error.Message)
	case len(r.reply.Outcomes) != len(r.keys) || len(r.keys) == 0:
		return "done"
	case i >= 0 && len(r.keys) > 1:
		return fmt.Sprintf("%v for %s", r.reply.Outcomes[i], p.keyName(p.culprit))
	}
	return strings.Trim(fmt.Sprint(slices.Compact(slices.Clone(r.reply.Outcomes))), "[]")
}

// story tells a short history whole, and of a long one what bears on the key at fault.
func (p *play) story() string {
	const mostLines = 24
	events := slices.Clone(p.events)
	var earlier *record
	told := map[string]int{}
	untold := 0
	for _, r := range p.records {
		if len(p.records) > mostLines && p.culprit != nil && len(r.chunks) > 0 && !slices.Contains(r.keys, p.culprit) {
			untold++
			continue
		}
		// The suite asks again and again while it waits.
		if r.op == opLookup || r.op == opLoad {
			asked := fmt.Sprint(r.by.number, r.op, p.keyNames(r.keys), p.ending(r))
			if told[asked]++; told[asked] > 2 {
				untold++
				continue
			}
		} else {
			clear(told)
		}
		what := fmt.Sprintf("gets %s: %s", p.describe(r), p.ending(r))
		if earlier != nil && earlier.over > r.sent {
			what += fmt.Sprintf(" (sent while %s was open)", p.name(earlier))
		}
		if earlier == nil || earlier.over <= r.over || earlier.by.died < r.sent {
			earlier = r
		}
		events = append(events, event{r.sent, r.by, what})
	}
	slices.SortFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })

	var lines []string
	if names := p.history.namespaces; names[0] != names[1] {
		lines = append(lines, fmt.Sprintf("the namespaces end in %s and %s", shortened(names[0]), shortened(names[1])))
	}
	if untold > 0 {
		lines = append(lines, fmt.Sprintf("(%d calls are left out: those on other keys, and repeated reads)", untold))
	}
	if len(events) > mostLines {
		lines = append(lines, fmt.Sprintf("(%d earlier steps)", len(events)-mostLines))
		events = events[len(events)-mostLines:]
	}
	for _, e := range events {
		lines = append(lines, fmt.Sprintf("process %d %s", e.by.number, e.what))
	}
	return strings.Join(lines, "\n")
}

func shortened(name string) string {
	const end = 10
	if len(name) <= 4*end {
		return fmt.Sprintf("%q", name)
	}
	return fmt.Sprintf("%q...%q (%d bytes)", name[:end], name[len(name)-end:], len(name))
}

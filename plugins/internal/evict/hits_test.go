package evict

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

var policies = []string{"lru", "arc", "adaptive"}

type scores struct{ lru, arc, adaptive float64 }

func (w *workload) scores(capacity int) scores {
	return scores{w.hits("lru", capacity), w.hits("arc", capacity), w.hits("adaptive", capacity)}
}

func (s scores) lead() float64 { return s.adaptive - max(s.lru, s.arc) }

func generate(name string) *workload {
	w := &workload{}
	for _, g := range generators {
		if g.name == name {
			g.generate(w, rand.New(rand.NewPCG(3, 4)))
		}
	}
	return w
}

func TestAdaptiveKeepsUpOnGeneratedWorkloads(t *testing.T) {
	// It has to see one scan before it knows to let the next pass, and even draws teach it nothing.
	least := map[string]float64{"loop": 15, "agents": 3, "scans": -2, "uniform": -1}
	for _, g := range generators {
		floor, ok := least[g.name]
		if !ok {
			floor = -0.7
		}
		if s := generate(g.name).scores(1024); s.lead() < floor {
			t.Errorf("%s: %+v; want adaptive at least %+.1f points from the better of the others", g.name, s, floor)
		}
	}
}

// All the agents have as many turns, so only their pace tells them apart.
func TestAdaptiveKeepsQuickAgentsBeforeSlowOnes(t *testing.T) {
	w, random := &workload{}, rand.New(rand.NewPCG(1, 2))
	type agent struct {
		prompt       []uint64
		pause, turns int
	}
	due := map[int]agent{}
	for i := range generatedRequests {
		a, ok := due[i]
		if !ok {
			a = agent{prompt: w.fresh(20), pause: []int{12, 100}[random.IntN(2)]}
		}
		w.request(a.prompt)
		next := i + a.pause + random.IntN(a.pause/2)
		for due[next].prompt != nil {
			next++
		}
		if a.turns++; a.turns < 12 {
			due[next] = a
		}
	}
	if hits := w.hits("adaptive", 160); hits < 30 {
		t.Errorf("adaptive hit %.1f%%, want 30%% or more", hits)
	}
}

func TestARCResistsScans(t *testing.T) {
	w := generate("scans")
	if lru, arc := w.hits("lru", 2048), w.hits("arc", 2048); arc < lru+10 {
		t.Errorf("arc hit %.2f%% and lru %.2f%%", arc, lru)
	}
}

func TestConversationTrace(t *testing.T) {
	s := readTrace(t, "conversation").scores(4096)
	if vLLM := 9.34; s.lru < vLLM-0.1 || s.lru > vLLM+0.1 || s.arc < 11.5 || s.adaptive < 14 {
		t.Errorf("%+v; want lru at %v, arc at 11.5 and adaptive at 14 or more", s, vLLM)
	}
}

// BenchmarkHits reports the percentage of each workload that each policy hits.
func BenchmarkHits(b *testing.B) {
	sweep := func(w *workload, b *testing.B, from, to int) {
		for capacity := from; capacity <= to; capacity *= 2 {
			b.Run(fmt.Sprint(capacity), func(b *testing.B) {
				var s scores
				for b.Loop() {
					s = w.scores(capacity)
				}
				b.ReportMetric(s.lru, "lru%")
				b.ReportMetric(s.arc, "arc%")
				b.ReportMetric(s.adaptive, "adaptive%")
				b.ReportMetric(s.lead(), "lead")
			})
		}
	}
	for _, name := range []string{"conversation", "synthetic"} {
		b.Run(name, func(b *testing.B) { sweep(readTrace(b, name), b, 1024, 32768) })
	}
	for _, g := range generators {
		b.Run(g.name, func(b *testing.B) { sweep(generate(g.name), b, 512, 8192) })
	}
}

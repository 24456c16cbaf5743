package evict

// history remembers the recent chains, whether or not their chunks were kept, and
// reports to curves how long each key waited for its next use.
type history struct {
	now     int64
	latest  *Visit
	records map[uint64]record
	// cohorts is in order of time. passed[b] counts those that have outgrown
	// age bucket b.
	cohorts []*cohort
	passed  [ageBuckets]int
	listed  int // ids in all cohorts
	curves  curves
}

type record struct {
	cohort *cohort
	uses   int
}

// A cohort is the keys that one request gave one class.
type cohort struct {
	time    int64
	visit   *Visit
	class   int
	weight  float64 // of each key
	ids     []uint64
	waiting int // ids that have not been used again
}

const (
	// History covers this multiple of the chunks held, within these limits.
	keysPerChunk = 8
	minKeys      = 1 << 13
	maxKeys      = 1 << 20
	// cohortKeys is what a cohort takes in memory, counted in keys.
	cohortKeys = 3

	requestsPerUpdate = 32
)

// advance moves to the next request.
func (h *history) advance(v *Visit, held int) {
	now := v.time
	h.latest = v
	h.now = now
	h.curves.now = now
	for b := range ageBuckets - 1 {
		for ; h.passed[b] < len(h.cohorts) && now-h.cohorts[h.passed[b]].time >= bucketStart(b+1); h.passed[b]++ {
			c := h.cohorts[h.passed[b]]
			h.curves.wait(c.class, b, -c.mass())
			h.curves.wait(c.class, b+1, c.mass())
		}
	}
	limit := min(max(keysPerChunk*held, minKeys), maxKeys)
	for len(h.records)+cohortKeys*len(h.cohorts) > limit || h.listed > 4*limit {
		h.forgetOldest()
	}
	if now%requestsPerUpdate == 0 && len(h.cohorts) > 0 {
		h.curves.update(now - h.cohorts[0].time)
	}
}

func (c *cohort) mass() float64 { return c.weight * float64(c.waiting) }

func (h *history) forgetOldest() {
	c := h.cohorts[0]
	h.curves.wait(c.class, ageBucket(h.now-c.time), -c.mass())
	for _, id := range c.ids {
		if h.records[id].cohort == c {
			delete(h.records, id)
		}
	}
	h.listed -= len(c.ids)
	c.visit.previous = nil
	h.cohorts[0], h.cohorts = nil, h.cohorts[1:]
	for b := range h.passed {
		h.passed[b] = max(h.passed[b]-1, 0)
	}
}

// note records a use of a key by the current request.
func (h *history) note(id uint64, uses, class int, weight float64) {
	if c := h.records[id].cohort; c != nil {
		h.curves.reuse(c.class, ageBucket(h.now-c.time), c.weight)
		if c.waiting--; c.waiting == 0 && c.time < h.now {
			h.listed -= len(c.ids)
			c.ids = nil
		}
	}
	c := h.current(class, weight)
	c.ids = append(c.ids, id)
	c.waiting++
	h.listed++
	h.records[id] = record{cohort: c, uses: uses}
	h.curves.wait(class, 0, weight)
}

func (h *history) current(class int, weight float64) *cohort {
	for i := len(h.cohorts) - 1; i >= 0 && h.cohorts[i].time == h.now; i-- {
		if h.cohorts[i].class == class {
			return h.cohorts[i]
		}
	}
	c := &cohort{time: h.now, visit: h.latest, class: class, weight: weight}
	h.cohorts = append(h.cohorts, c)
	return c
}

package evict

import (
	"math"
	"math/bits"
)

// Ages are counted in requests, in buckets of which two make a doubling.
const ageBuckets = 40

func ageBucket(age int64) int {
	if age < 2 {
		return int(age)
	}
	doublings := bits.Len64(uint64(age)) - 1
	return min(2*doublings+int(age>>(doublings-1)&1), ageBuckets-1)
}

func bucketStart(b int) int64 {
	if b < 2 {
		return int64(b)
	}
	return int64(2+b%2) << (b/2 - 1)
}

// curves estimates, for each class and age, the rate at which keys come back,
// and from that what a chunk is worth.
type curves struct {
	now   int64
	cells [classes]evidence
	// families are the rates as of the last update; nil before the first.
	families []rates
	// worths has those of the classes that were asked about since. Few hold any chunk.
	worths [classes]*[ageBuckets]float64
}

type (
	evidence [ageBuckets]cell
	rates    [ageBuckets]float64 // reuses per key and request; always above zero
)

// A cell measures a rate: reuses over exposure, the time spent waiting for them.
type cell struct {
	reuses, exposure float64
	waiting          float64 // the weight of the keys here now
	since            int64   // the time up to which exposure is counted
}

func (c *cell) settle(now int64) {
	c.exposure += max(c.waiting, 0) * float64(now-c.since)
	c.since = now
}

func (c *cell) add(other *cell) {
	c.reuses += other.reuses
	c.exposure += other.exposure
}

// wait changes the weight of the keys that wait in a cell.
func (c *curves) wait(class, bucket int, change float64) {
	cell := &c.cells[class][bucket]
	cell.settle(c.now)
	cell.waiting += change
}

func (c *curves) reuse(class, bucket int, weight float64) {
	c.wait(class, bucket, -weight)
	c.cells[class][bucket].reuses += weight
}

const (
	// Evidence fades over this multiple of the time that history covers.
	fadeHorizons = 4
	minHorizon   = 256
	// These are how many reuses a curve needs to count as much as its parent. A class
	// or a pace needs more, since among so many some look good or bad by chance.
	familyTrust, classTrust = 8, 32
	// Before any evidence, a key's rate is taken to be this over its age, which
	// makes the policy start out as LRU.
	priorRate = 0.4
)

// update works out the families' curves afresh. horizon is the age of the oldest key remembered.
//
// Most classes have little evidence, so a class's curve is a refinement of that
// of its family. That refines the curve of all keys, by way of that of all known ones
// if it is one pace of them.
func (c *curves) update(horizon int64) {
	keep := math.Exp(-requestsPerUpdate / float64(fadeHorizons*max(horizon, minHorizon)))
	var all, known evidence
	var families [classes / familyClasses]evidence
	for class := range c.cells {
		if !c.seen(class) {
			continue
		}
		for b := range ageBuckets {
			cell := &c.cells[class][b]
			cell.settle(c.now)
			cell.reuses *= keep
			cell.exposure *= keep
			all[b].add(cell)
			if class >= familyClasses {
				known[b].add(cell)
			}
			families[class/familyClasses][b].add(cell)
		}
	}
	var overall rates
	for b := range overall {
		overall[b] = (all[b].reuses + 1) / (all[b].exposure + float64(bucketStart(b+1))/priorRate)
	}
	c.families = append(c.families[:0], families[0].refine(&overall, familyTrust))
	anyPace := known.refine(&overall, familyTrust)
	for f := 1; f < len(families); f++ {
		c.families = append(c.families, families[f].refine(&anyPace, classTrust))
	}
	clear(c.worths[:])
}

// worth returns a chunk's expected hits per request that it is held for.
func (c *curves) worth(class, bucket int) float64 {
	if c.families == nil {
		return 0
	}
	if c.worths[class] == nil {
		own := c.cells[class].refine(&c.families[class/familyClasses], classTrust)
		c.worths[class] = new(own.worthByAge())
	}
	return c.worths[class][bucket]
}

// seen reports whether a class has ever had a key. Most have not.
func (c *curves) seen(class int) bool { return c.cells[class][0].since > 0 }

// refine scales the parent curve to the evidence as a whole, and then bends it
// at the ages that have enough of their own.
func (e *evidence) refine(parent *rates, trust float64) (refined rates) {
	seen, expected := trust, trust
	for b := range e {
		seen += e[b].reuses
		expected += e[b].exposure * parent[b]
	}
	for b := range e {
		guess := parent[b] * seen / expected
		refined[b] = guess * (e[b].reuses + trust) / (e[b].exposure*guess + trust)
	}
	return refined
}

// worthByAge returns, for each age, the hits per unit of time that come of
// holding a chunk until the best later age.
func (r *rates) worthByAge() (worth [ageBuckets]float64) {
	var chance, stay [ageBuckets]float64
	for b, rate := range r {
		chance[b] = -math.Expm1(-rate * float64(bucketStart(b+1)-bucketStart(b)))
		stay[b] = chance[b] / rate
	}
	for from := range worth {
		hits, time, waiting := 0.0, 0.0, 1.0
		for b := from; b < ageBuckets; b++ {
			hits += waiting * chance[b]
			time += waiting * stay[b]
			waiting *= 1 - chance[b]
			worth[from] = max(worth[from], hits/time)
		}
	}
	return worth
}

package faulty

import (
	"math/rand/v2"
	"sync"
)

// roll holds one job's draws. Every job makes all of them, so changing one
// probability does not move the other faults.
type roll struct {
	crash, hang, fail, corrupt float64
	place                      uint64
}

// dice gives the same rolls for the same seed and generation.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed int64, generation uint64) *dice {
	return &dice{source: rand.New(rand.NewPCG(uint64(seed), generation))}
}

func (d *dice) roll() roll {
	d.mu.Lock()
	defer d.mu.Unlock()
	return roll{d.source.Float64(), d.source.Float64(), d.source.Float64(), d.source.Float64(), d.source.Uint64()}
}

package multi

import (
	"slices"
	"sync"

	"github.com/kvhost/kvhost/plugins/internal/recent"
	"github.com/kvhost/kvhost/sdk"
)

// lacking remembers which children missed a chunk that a later one hit, so that the
// load need not wait for them to say so again. It only changes the order of asking.
type lacking struct {
	mu    sync.Mutex
	byKey recent.Map[[]*child]
}

// rememberedKeys is far more than can be between their lookup and their load.
const rememberedKeys = 64 << 10

func (l *lacking) set(key sdk.Key, children []*child) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byKey.Capacity = rememberedKeys
	if known, _ := l.byKey.Get(recent.ID(key)); len(known)+len(children) > 0 {
		l.byKey.Put(recent.ID(key), children)
	}
}

func (l *lacking) forget(chunks []sdk.Chunk) {
	for _, chunk := range chunks {
		l.set(chunk.Key, nil)
	}
}

// split sorts indexes of chunks into those that the child may have, and those that it lacked.
func (l *lacking) split(c *child, chunks []sdk.Chunk, indexes []int) (mayHave, lacked []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, i := range indexes {
		if children, _ := l.byKey.Get(recent.ID(chunks[i].Key)); slices.Contains(children, c) {
			lacked = append(lacked, i)
		} else {
			mayHave = append(mayHave, i)
		}
	}
	return mayHave, lacked
}

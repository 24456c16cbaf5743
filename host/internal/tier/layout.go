package tier

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// Group is one of the engine's KV cache groups.
type Group struct {
	// Tokens is how many each of its chunks covers.
	Tokens sdk.Tokens `json:"tokens"`
	// Window is how many chunks before the end of a hit the engine loads; 0 for all.
	Window int `json:"window"`
}

// layout says which chunks the engine needs, to resume a prompt at a position.
type layout struct {
	groups []Group
	// chunkTokens is the longest chunk's. A hit ends at a multiple of it, or at a tail.
	chunkTokens sdk.Tokens
}

func newLayout(hello Hello) layout {
	l := layout{groups: hello.Groups, chunkTokens: max(hello.ChunkTokens, 1)}
	if len(l.groups) == 0 {
		l.groups = []Group{{Tokens: l.chunkTokens}}
	}
	return l
}

// positions returns those of a request's keys, in whichever way it gives them.
func (l layout) positions(r request) []sdk.Chunks {
	if len(r.Ends) == 0 {
		return r.Positions
	}
	positions := make([]sdk.Chunks, len(r.Ends))
	for i, end := range r.Ends {
		positions[i] = sdk.Chunks((end - 1) / l.chunkTokens)
	}
	return positions
}

// place is where in a prompt a chunk lies.
type place struct {
	Group
	end sdk.Tokens
}

// isTail reports whether it is a part of a chunk, which serves only the hit that ends with it.
func (p place) isTail() bool { return p.end%p.Tokens != 0 }

func (p place) start() sdk.Tokens { return (p.end - 1) / p.Tokens * p.Tokens }

func (p place) isNeededAt(end sdk.Tokens) bool {
	switch {
	case p.isTail():
		return p.end == end
	case p.Window > 0:
		return p.end <= end && p.end > end-sdk.Tokens(p.Window)*p.Tokens
	}
	return p.end <= end
}

// isHybrid reports whether a hit needs chunks at its end, so that a part of its load is no use.
func (l layout) isHybrid() bool {
	return slices.ContainsFunc(l.groups, func(g Group) bool { return g.Window > 0 })
}

// places returns those of a request's keys.
func (l layout) places(r request) []place {
	places := make([]place, len(r.Ends))
	for i, end := range r.Ends {
		places[i] = place{l.groups[0], end}
		if len(r.Groups) > 0 {
			places[i].Group = l.groups[r.Groups[i]]
		}
	}
	return places
}

// rows returns how many the engine needs at once for a hit of the tokens [from, to).
func (l layout) rows(from, to sdk.Tokens) int {
	rows := 0
	for _, g := range l.groups {
		chunks := max(int((to+g.Tokens-1)/g.Tokens-from/g.Tokens), 0)
		if g.Window > 0 {
			chunks = min(chunks, g.Window)
		}
		rows += chunks
	}
	return rows
}

// longestHit returns the last position that is allowed, and for which no chunk is lacking;
// 0 if there is none. The places are in order. A chunk that is not among them is one that
// the engine has not asked for, and so has.
func (l layout) longestHit(places []place, has func(i int) bool, allowed func(end sdk.Tokens) bool) sdk.Tokens {
	var end, lacking sdk.Tokens
	for i, p := range slices.Backward(places) {
		if end == 0 && p.end != lacking && (p.isTail() || p.end%l.chunkTokens == 0) && allowed(p.end) {
			end = p.end
		}
		// Every end between this chunk's and the one tried needs it too.
		if end != 0 && !has(i) && p.isNeededAt(end) {
			end, lacking = 0, p.end
		}
	}
	return end
}

// hitStart returns where a hit would end without these chunks, as far as they show it.
func hitStart(places []place, local sdk.Tokens) sdk.Tokens {
	if slices.ContainsFunc(places, func(p place) bool { return p.Window > 0 }) || len(places) == 0 {
		return local
	}
	return max(places[0].start(), local)
}

package tier

import (
	"slices"

	"github.com/kvhost/kvhost/sdk"
)

// mostFollowed bounds the keys whose eviction is awaited. A connector that shares its
// store may never hear of theirs.
const mostFollowed = 1 << 20

// evictions follows the keys that an engine has stored, to tell it when the connector's
// notices say that no source has one any more. The engine passes that on to routers.
type evictions struct {
	followed map[sdk.Key]*followedKey
	// gone has the engine's names of the keys to report.
	gone [][]byte
}

type followedKey struct {
	name    []byte
	sources []string
}

// follow must precede a key's store, since a notice may precede the store's reply.
func (e *evictions) follow(key sdk.Key, name []byte) {
	if len(e.followed) >= mostFollowed {
		for key := range e.followed {
			e.lose(key)
		}
	}
	if e.followed == nil {
		e.followed = map[sdk.Key]*followedKey{}
	}
	if e.followed[key] == nil {
		e.followed[key] = &followedKey{name: name}
	}
}

// settle ends a key's store, and reports whether the key is still followed.
func (e *evictions) settle(key sdk.Key, stored bool) bool {
	f := e.followed[key]
	if f != nil && !stored && len(f.sources) == 0 {
		e.lose(key)
		return false
	}
	return f != nil
}

func (e *evictions) notice(n sdk.Notice) {
	if n.Kind == sdk.Cleared {
		for key, f := range e.followed {
			e.leave(key, f, n.Covers)
		}
	}
	for _, key := range n.Keys {
		switch f := e.followed[key]; {
		case f == nil:
		case n.Kind == sdk.Dropped:
			e.leave(key, f, func(source string) bool { return source == n.Source })
		case !slices.Contains(f.sources, n.Source):
			f.sources = append(f.sources, n.Source)
		}
	}
}

// leave takes a key from the sources that match.
func (e *evictions) leave(key sdk.Key, f *followedKey, matches func(source string) bool) {
	f.sources = slices.DeleteFunc(f.sources, matches)
	if len(f.sources) == 0 {
		e.lose(key)
	}
}

func (e *evictions) lose(key sdk.Key) {
	e.gone = append(e.gone, e.followed[key].name)
	delete(e.followed, key)
}

func (e *evictions) take() [][]byte {
	gone := e.gone
	e.gone = nil
	return gone
}

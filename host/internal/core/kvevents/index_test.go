package kvevents

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

const blockTokens, chunkTokens = 2, 4

// newLayout has a group before the full one, which events must pass over.
func newLayout(poolBlocks sdk.Blocks) *kv.Layout {
	c := config.Default()
	c.Cache.BlockTokens, c.Cache.ChunkTokens, c.Cache.Blocks = blockTokens, chunkTokens, poolBlocks
	c.Model.Groups = []config.Group{
		{Kind: sdk.SlidingWindow, BlockTokens: 1, BytesPerToken: 1, Window: 2},
		{Kind: sdk.Full, BlockTokens: blockTokens, BytesPerToken: 1},
	}
	return kv.NewLayout(c)
}

type fataler interface{ Fatalf(string, ...any) }

// router is a strict consumer of events. It knows a block as the text up to its end.
type router [media]map[uint64]string

func newRouter() *router { return &router{{}, {}, {}} }

func (r *router) apply(t fataler, events []Event) {
	for _, event := range events {
		known := r[event.Medium]
		switch event.Kind {
		case AllBlocksCleared:
			*r = *newRouter()
		case BlockRemoved:
			for _, hash := range event.Hashes {
				if known[hash] == "" {
					t.Fatalf("an unknown block was removed from %v", event.Medium)
				}
				delete(known, hash)
			}
		case BlockStored:
			prefix := event.Salt + ":"
			if event.Parent != nil {
				prefix = r.parent(t, event)
			}
			for i, hash := range event.Hashes {
				for _, token := range event.Tokens[i*blockTokens:][:blockTokens] {
					prefix += string(rune(token))
				}
				if known[hash] != "" {
					t.Fatalf("%s was stored twice in %v", prefix, event.Medium)
				}
				known[hash] = prefix
			}
		}
	}
}

func (r *router) parent(t fataler, event Event) string {
	for _, known := range r[:event.Medium+1] {
		if prefix := known[*event.Parent]; prefix != "" {
			return prefix
		}
	}
	t.Fatalf("blocks came to %v before their parent", event.Medium)
	return ""
}

func (r *router) prefixes(medium Medium) []string { return slices.Sorted(maps.Values(r[medium])) }

// world makes changes to an index, and keeps its own account of them in text.
type world struct {
	*Index
	router *router
	pool   map[string]bool
	// held has the chunks of each source. Of those in named, the index has seen the tokens.
	held  map[string]map[string]bool
	named map[string]bool
}

var sources = []string{"a/memory", "a/disk", "ab/memory"}

func newWorld(t fataler, poolBlocks, tierBlocks sdk.Blocks) *world {
	index, err := New(newLayout(poolBlocks), tierBlocks)
	if err != nil {
		t.Fatalf("%v", err)
	}
	w := &world{Index: index, router: newRouter(), pool: map[string]bool{}, held: map[string]map[string]bool{}, named: map[string]bool{}}
	for _, source := range sources {
		w.held[source] = map[string]bool{}
	}
	return w
}

// sequence takes a salt, a colon, and a letter for each token.
func (w *world) sequence(prefix string) (s *kv.Sequence, last sdk.Blocks) {
	salt, text, _ := strings.Cut(prefix, ":")
	var tokens []kv.Token
	for _, letter := range text {
		tokens = append(tokens, kv.Token(letter))
	}
	return w.layout.NewSequence(tokens, kv.Scope{Salt: salt}), sdk.Blocks(len(tokens)/blockTokens - 1)
}

func (w *world) cache(prefix string) {
	w.pool[prefix] = true
	w.named[prefix] = true
	w.Cached(w.sequence(prefix))
}

func (w *world) evict(prefix string) {
	if w.pool[prefix] {
		delete(w.pool, prefix)
		s, last := w.sequence(prefix)
		w.Evicted(s.BlockHash(w.group, last))
	}
}

func (w *world) notice(kind sdk.NoticeKind, source, prefix string) {
	w.held[source][prefix] = kind == sdk.Held
	s, _ := w.sequence(prefix)
	w.Notice(sdk.Notice{Kind: kind, Source: source, Keys: []sdk.Key{s.Key(w.group, s.Len())}})
}

func parentOf(prefix string) string { return prefix[:len(prefix)-blockTokens] }

// holds and wants state the package's rule again, the slow way.
func (w *world) holds(medium Medium) map[string]bool {
	if medium == GPU {
		return w.pool
	}
	blocks := map[string]bool{}
	for source, chunks := range w.held {
		for chunk, held := range chunks {
			if held && w.named[chunk] && strings.HasSuffix(source, "memory") == (medium == CPU) {
				blocks[chunk] = true
				blocks[parentOf(chunk)] = true
			}
		}
	}
	return blocks
}

func (w *world) wants(medium Medium, prefix string) bool {
	if strings.HasSuffix(prefix, ":") {
		return true
	}
	for faster := range medium + 1 {
		if w.holds(medium)[prefix] && w.wants(faster, parentOf(prefix)) {
			return true
		}
	}
	return false
}

func TestARouterEndsUpWithAllThatIsHeldAndReachable(t *testing.T) {
	prefixOf := func(unit int) *rapid.Generator[string] {
		return rapid.Custom(func(t *rapid.T) string {
			prefix := rapid.SampledFrom([]string{":", ":", "salt:"}).Draw(t, "salt")
			for range rapid.IntRange(1, 8/unit).Draw(t, "length") * unit / blockTokens {
				prefix += rapid.SampledFrom([]string{"aa", "aa", "aa", "ab"}).Draw(t, "block")
			}
			return prefix
		})
	}
	block, chunk, source := prefixOf(blockTokens), prefixOf(chunkTokens), rapid.SampledFrom(sources)
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, 100, 100)
		t.Repeat(map[string]func(*rapid.T){
			"compute": func(t *rapid.T) {
				for prefix := block.Draw(t, "prefix"); !strings.HasSuffix(prefix, ":"); prefix = parentOf(prefix) {
					w.cache(prefix)
				}
			},
			"cache": func(t *rapid.T) { w.cache(block.Draw(t, "prefix")) },
			"evict": func(t *rapid.T) { w.evict(block.Draw(t, "prefix")) },
			"hold":  func(t *rapid.T) { w.notice(sdk.Held, source.Draw(t, "source"), chunk.Draw(t, "prefix")) },
			"drop":  func(t *rapid.T) { w.notice(sdk.Dropped, source.Draw(t, "source"), chunk.Draw(t, "prefix")) },
			"lose a child": func(*rapid.T) {
				clear(w.held["a/memory"])
				clear(w.held["a/disk"])
				w.Notice(sdk.Notice{Kind: sdk.Cleared, Source: "a"})
			},
			"reset": func(*rapid.T) {
				clear(w.pool)
				w.Reset()
			},
			"purge": func(t *rapid.T) {
				salt := rapid.SampledFrom([]string{"", "salt"}).Draw(t, "salt")
				clear(w.pool)
				w.Reset()
				w.Forget(salt)
				// A chunk whose tokens the index has never seen is not its to forget.
				for prefix := range w.named {
					if strings.HasPrefix(prefix, salt) {
						delete(w.named, prefix)
						for _, chunks := range w.held {
							delete(chunks, prefix)
						}
					}
				}
			},
			"take": func(t *rapid.T) {
				w.router.apply(t, w.Take())
				if rapid.Bool().Draw(t, "a late router takes over") {
					w.router = newRouter()
					w.router.apply(t, w.Snapshot())
				}
				for medium := range media {
					want := slices.DeleteFunc(slices.Sorted(maps.Keys(w.holds(medium))), func(prefix string) bool { return !w.wants(medium, prefix) })
					if got := w.router.prefixes(medium); !slices.Equal(got, want) {
						t.Fatalf("in %v the router has %v, want %v", medium, got, want)
					}
				}
			},
		})
	})
}

// serve computes and stores a prompt of two chunks, which then leaves the pool.
func (w *world) serve(t fataler, prompt string, stores bool) {
	blocks := []string{prompt[:len(prompt)-6], prompt[:len(prompt)-4], prompt[:len(prompt)-2], prompt}
	for _, prefix := range blocks {
		w.cache(prefix)
	}
	if stores {
		w.notice(sdk.Held, "a/disk", blocks[1])
		w.notice(sdk.Held, "a/disk", blocks[3])
	}
	w.router.apply(t, w.Take())
	for _, prefix := range slices.Backward(blocks) {
		w.evict(prefix)
	}
	w.router.apply(t, w.Take())
}

func TestPastItsLimitTheIndexTakesBackTheOldestTail(t *testing.T) {
	w := newWorld(t, 4, 2)
	w.serve(t, ":aabbccdd", true)
	w.serve(t, ":eeffgghh", true)
	want := []string{":aa", ":aabb", ":ee", ":eeff", ":eeffgg", ":eeffgghh"}
	if got := w.router.prefixes(Storage); !slices.Equal(got, want) {
		t.Errorf("the router has %v, want %v", got, want)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	w := newWorld(t, 4, 1<<20)
	for i := range mostUnheld {
		w.serve(t, fmt.Sprintf(":%08d", i*10_000), false)
	}
	for i := range 2 * mostUnseen {
		w.Notice(sdk.Notice{Kind: sdk.Held, Source: fmt.Sprint("source", i%1000), Keys: []sdk.Key{{byte(i), byte(i >> 8), byte(i >> 16)}}})
		w.Notice(sdk.Notice{Kind: sdk.Held, Source: "source0", Keys: []sdk.Key{{1: 1, 3: byte(i), byte(i >> 8), byte(i >> 16)}}})
	}
	if len(w.tiers.chunks) > mostUnheld+mostUnseen || len(w.tiers.sources) > mostSources || len(w.blocks) > 2*mostUnheld+4 {
		t.Errorf("it keeps %d chunks, %d sources and %d blocks", len(w.tiers.chunks), len(w.tiers.sources), len(w.blocks))
	}

	w.cache(strings.Repeat("salt", 1<<20) + ":aa")
	if salt := w.Take()[0].Salt; len(salt) != 64 {
		t.Errorf("a long salt became one of %d bytes", len(salt))
	}
}

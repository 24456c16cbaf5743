package offloading

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/machine"
)

// everyTier runs a test under each policy, with room for n chunks in one tier.
func everyTier(t *testing.T, n int, test func(t *testing.T, h *host)) {
	everyTierWith(t, n, settings{}, test)
}

func everyTierWith(t *testing.T, n int, common settings, test func(t *testing.T, h *host)) {
	with := func(own settings) settings {
		maps.Copy(own, common)
		return own
	}
	for _, policy := range []string{"lru", "arc", "adaptive"} {
		t.Run(policy+"/memory", func(t *testing.T) {
			test(t, start(t, with(settings{"eviction": policy, "memory_chunks": n})))
		})
		t.Run(policy+"/disk", func(t *testing.T) {
			test(t, start(t, with(settings{"eviction": policy, "memory": 0, "disk": diskOf(t.TempDir(), n)})))
		})
	}
}

func TestTailsGoBeforeHeadsWhenRequestsInterleave(t *testing.T) {
	everyTier(t, 8, func(t *testing.T, h *host) {
		a, b := h.hint(prompt("a", 6)), h.hint(prompt("b", 4))
		h.store(b[:2])
		h.store(a[:3])
		h.store(a[3:])
		h.store(b[2:])
		want(t, "a", h.lookup(a), "####..")
		want(t, "b", h.lookup(b), "####")
	})
}

func TestTailsGoBeforeHeadsWithoutHints(t *testing.T) {
	everyTier(t, 8, func(t *testing.T, h *host) {
		a, b := prompt("a", 6), prompt("b", 4)
		h.lookup(a)
		h.store(a[:3])
		h.store(a[3:])
		h.lookup(b)
		h.store(b)
		want(t, "a", h.lookup(a), "####..")
	})
}

func TestPromptLongerThanTheCacheKeepsItsHead(t *testing.T) {
	everyTier(t, 5, func(t *testing.T, h *host) {
		long := h.hint(prompt("long", 8))
		want(t, "stores", h.store(long[:4])+h.store(long[4:]), "#####...")
		want(t, "lookup", h.lookup(long), "#####...")
	})
}

func TestHintAloneKeepsAPrompt(t *testing.T) {
	everyTier(t, 6, func(t *testing.T, h *host) {
		a, b := prompt("a", 3), prompt("b", 3)
		h.serve(a)
		h.serve(b)
		h.hint(a)
		h.serve(prompt("c", 3))
		want(t, "a and b", h.lookup(a)+h.lookup(b), "###...")
	})
}

func TestChunkOutsideItsChainIsKeptAndGoesFirst(t *testing.T) {
	everyTier(t, 4, func(t *testing.T, h *host) {
		a := prompt("a", 4)
		a[3].Chain = h.hint(a[:3])[0].Chain
		a[0].Chain = a[3].Chain
		h.store(a[:1])
		h.store(a[3:])
		h.store(a[1:3])
		want(t, "at first", h.lookup(a), "####")
		h.serve(prompt("b", 1))
		want(t, "one eviction later", h.lookup(a), "###.")
	})
}

func TestStoreThresholdAdmitsAWholePromptAtOnce(t *testing.T) {
	for _, hinted := range []bool{true, false} {
		for threshold := 1; threshold <= 3; threshold++ {
			h := start(t, settings{"store_threshold": threshold})
			for seen := 1; seen <= threshold; seen++ {
				chunks := prompt("a", 6)
				if hinted {
					chunks = h.hint(chunks)
				}
				h.lookup(chunks)
				wanted := map[bool]string{false: "......", true: "######"}[seen == threshold]
				what := fmt.Sprintf("hinted %v, threshold %d, seen %d times", hinted, threshold, seen)
				want(t, what, h.store(chunks[:2])+h.store(chunks[2:]), wanted)
			}
			want(t, "load", h.load(prompt("a", 6)), "mmmmmm")
		}
	}
}

func TestStoreThresholdCountsStoresWhenThereIsNothingElse(t *testing.T) {
	h := start(t, settings{"store_threshold": 2})
	want(t, "two stores", h.store(prompt("a", 2))+h.store(prompt("a", 2)), "..##")
}

func TestOnlyADiskTierIsFlushed(t *testing.T) {
	_, flushes := start(t, nil).Connector.(sdk.Flusher)
	want(t, "memory alone is a Flusher", flushes, false)
}

func TestRefusedOptions(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for _, c := range []struct {
		given   settings
		message string
	}{
		{settings{"memory": "900TiB"}, `^memory: 900TiB is more than the [\d.]+[KMGT]iB available`},
		{settings{"memory_chunks": 4_000_000_000}, `^memory_chunks: 14.9TiB, for 4000000000 chunks of 4096 bytes, is more than the [\d.]+[KMGT]iB available`},
		{settings{"memory": 1024}, `^memory: 1KiB cannot hold one chunk, which takes 4096 bytes`},
		{settings{"memory": 0}, `^memory: is 0 and there is no disk.path`},
		{settings{"disk": settings{"size": "1GiB"}}, `^disk.path: is missing`},
		{settings{"disk": diskOf(t.TempDir(), 0)}, `^disk.size: 0B cannot hold one chunk`},
		{settings{"tenant_share": 25}, `^tenant_share: 25 is not a fraction`},
		{settings{"tenant_share": -0.5}, `^tenant_share: -0.5 is not a fraction`},
		{settings{"ttl": "-1h"}, `^ttl: .* is not a duration`},
		{settings{"disk": diskOf(file, 4)}, `^disk.path: ".*/file" cannot be used as a directory`},
		{settings{"eviction": "fifo"}, `^eviction: .*adaptive`},
	} {
		_, err := tryOpen(nil, testEnv(), c.given)
		if err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
			t.Errorf("%v: got %v, want %s", c.given, err, c.message)
		}
	}
}

func TestSameCallsGiveTheSameAnswers(t *testing.T) {
	for _, policy := range []string{"lru", "arc", "adaptive"} {
		play := func() string {
			h := start(t, settings{"eviction": policy, "memory_chunks": 16, "disk": diskOf(t.TempDir(), 48)})
			random := rand.New(rand.NewPCG(1, 2))
			var answers strings.Builder
			for range 70 {
				answers.WriteString(h.serve(prompt(fmt.Sprint(random.IntN(20)), 1+random.IntN(8))) + " ")
			}
			want(t, "the disk evicted", h.stat("disk", "evicted_chunks") > 0, true)
			return answers.String()
		}
		want(t, policy, play(), play())
	}
}

func TestConcurrentCallsNeverLoadWrongBytes(t *testing.T) {
	dir := t.TempDir()
	h := start(t, settings{"memory": "128KiB", "disk": diskOf(dir, 40)})
	var workers sync.WaitGroup
	for worker := range concurrency {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(5, uint64(worker)))
			for range 200 {
				chunks := prompt(fmt.Sprint(random.IntN(40)), 3)
				for i, chunk := range chunks {
					chunks[i].Value = chunk.Value[:1+int(chunk.Key[1])*16]
				}
				var err error
				switch n := random.IntN(100); {
				case n == 0:
					err = h.Connector.(sdk.Resetter).Reset(t.Context())
				case n < 5:
					err = h.Delete(t.Context(), []sdk.Key{chunks[0].Key})
				case n < 50:
					_, err = h.Store(t.Context(), chunks)
				default:
					h.lookup(chunks)
					h.load(chunks)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	must(t, h.Connector.(sdk.Flusher).Flush(t.Context()))
	want(t, "bytes counted", h.stat("disk", "bytes"), bytesIn(t, dir))
	want(t, "errors", h.stat("disk", "read_errors")+h.stat("disk", "write_errors"), 0)
}

func TestCancelledCallsEnd(t *testing.T) {
	h := start(t, settings{"disk": diskOf(t.TempDir(), 4)})
	a := prompt("a", 2)
	h.store(a[:1])
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	outcomes, err := h.Lookup(ctx, a)
	must(t, err)
	want(t, "a lookup that the disk has not answered", draw(outcomes), "#?")
	_, err = h.Store(ctx, a)
	want(t, "store", err, context.Canceled)
	want(t, "afterwards", h.store(a), "##")
}

func TestARestartIsNotRefusedForMemoryThatIsShortJustNow(t *testing.T) {
	env := testEnv()
	env.Generation = 1
	available, _ := machine.AvailableMemory()
	o := defaults
	o.Memory = sdk.Size(available) + 1<<30
	must(t, o.checkMemory(env))
}

package conformance_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

// remoteBug is an ordinary mistake in the remote connector.
type remoteBug struct {
	name string
	// testCase must fail, blame rule and show evidence.
	testCase, rule, evidence string
	plant                    func(r *remote)
}

func readsAtMost(n int) func(*remote) {
	return func(r *remote) {
		r.read = func(file io.Reader, slot []byte) error { return readAll(file, slot[:min(n, len(slot))]) }
	}
}

func listsAtMost(n int) func(*remote) {
	return func(r *remote) {
		list := r.list
		r.list = func() ([]string, error) {
			paths, err := list()
			return paths[:min(n, len(paths))], err
		}
	}
}

// abandons returns when a call is cancelled, and leaves its transfer running.
func abandons(latency time.Duration) func(*remote) {
	return func(r *remote) {
		r.Latency = latency
		r.transfer = func(ctx context.Context, work func(context.Context) error) error {
			done := make(chan error, 1)
			go func() { done <- work(context.WithoutCancel(ctx)) }()
			select {
			case err := <-done:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// finishesItsChunk abandons only its loads or only its stores, and adds no delay that would give that away.
func finishesItsChunk(inStores bool) func(*remote) {
	return func(r *remote) {
		var storing atomic.Bool
		r.onStore = func([]sdk.Chunk) { storing.Store(true) }
		waits := r.transfer
		abandons(0)(r)
		leaves := r.transfer
		r.transfer = func(ctx context.Context, work func(context.Context) error) error {
			if storing.Swap(false) == inStores {
				return leaves(ctx, work)
			}
			return waits(ctx, work)
		}
	}
}

// namesFoldersBy puts the raw namespace in the store's names, and resets those that match.
func namesFoldersBy(matches func(name, namespace string) bool) func(*remote) {
	return func(r *remote) {
		r.folder = filepath.Join(r.Dir, url.PathEscape(r.env.Namespace))
		r.list = func() ([]string, error) {
			paths, err := filepath.Glob(filepath.Join(r.Dir, "*", "*"))
			return slices.DeleteFunc(paths, func(path string) bool {
				name, _ := url.PathUnescape(filepath.Base(filepath.Dir(path)))
				return !matches(name, r.env.Namespace)
			}), err
		}
	}
}

func separatedBy(separator string) func(*remote) {
	return namesFoldersBy(func(name, namespace string) bool { return strings.HasPrefix(name+separator, namespace+separator) })
}

// onMiss runs after each load of an absent key, and may change its error.
func onMiss(f func(r *remote) error) func(*remote) {
	return func(r *remote) {
		r.transfer = func(ctx context.Context, work func(context.Context) error) error {
			err := work(ctx)
			if errors.Is(err, fs.ErrNotExist) {
				if worse := f(r); worse != nil {
					return worse
				}
			}
			return err
		}
	}
}

const (
	shortReadBug    = "takes one read for the whole value"
	tenantFieldBug  = "keeps the tenant in a field"
	storedBeforeBug = "skips a key that it has stored before"
	zeroPagesBug    = "skips pages of zeros in a load"
	permitBug       = "keeps a permit when a chunk fails"
	claimBug        = "takes a killed writer's file for a store under way"
	secretBug       = "logs its options"
)

var remoteBugs = []remoteBug{
	{shortReadBug, "roundtrip/sizes", "C10", "only the first 6553", readsAtMost(64 << 10)},
	{"loads only the first 5 MiB", "roundtrip/large", "C10", "only the first 52428", readsAtMost(5 << 20)},
	{"loads only the first 16 MiB", "roundtrip/large", "C10", "only the first 167772", readsAtMost(16 << 20)},
	{"loads only whole parts of 8 MiB", "roundtrip/large", "C10", "only the first 335544", func(r *remote) {
		const part = 8 << 20
		r.read = func(file io.Reader, slot []byte) error {
			return readAll(file, slot[:cmp.Or(len(slot)/part*part, len(slot))])
		}
	}},
	{"stores only the first 8 MiB", "roundtrip/large", "C10", `the reason "unexpected EOF"`, func(r *remote) {
		r.write = func(key sdk.Key, slot []byte) error { return r.replace(key, slot[:min(8<<20, len(slot))]) }
	}},
	{"drops values over 4 MiB in silence", "roundtrip/large", "C10", "OUTCOME_MISS", func(r *remote) {
		r.write = func(key sdk.Key, slot []byte) error {
			if len(slot) > 4<<20 {
				return nil
			}
			return r.replace(key, slot)
		}
	}},
	{"goes on with a cancelled load", "cancel/loads", "C19", "a write at offset", abandons(50 * time.Millisecond)},
	{"goes on with a cancelled store", "cancel/stores", "C9", "the bytes that were stored", abandons(50 * time.Millisecond)},
	{"finishes the chunk that it was loading when cancelled", "cancel/large", "C19", "a write at offset", finishesItsChunk(false)},
	{"finishes the chunk that it was storing when cancelled", "cancel/large", "C19", "the bytes that were stored", finishesItsChunk(true)},
	{claimBug, "kill/stores", "C24", "OUTCOME_MISS", func(r *remote) {
		r.write = func(key sdk.Key, slot []byte) error {
			claim := filepath.Join(r.Dir, key.String()+".claim")
			if os.Mkdir(claim, 0o700) != nil {
				return nil
			}
			return errors.Join(r.replace(key, slot), os.Remove(claim))
		}
	}},
	{"leaves a file open when it is cancelled in a long write", "resources/leaks", "C29", "open files", func(r *remote) {
		var writes atomic.Int64
		r.write = func(key sdk.Key, slot []byte) error {
			writes.Add(int64(len(slot) >> 20))
			return r.replace(key, slot)
		}
		r.transfer = func(ctx context.Context, work func(context.Context) error) error {
			before := writes.Load()
			err := work(ctx)
			if ctx.Err() != nil && writes.Load() > before {
				r.leakFile()
			}
			return err
		}
	}},
	{"ignores cancellation", "cancel/grace", "C9", "would have killed", func(r *remote) {
		r.Latency = 10 * time.Millisecond
		r.roundTrip = func(context.Context) error { return r.wait(context.Background()) }
	}},
	{"resets only the first 1,000 keys", "reset/many", "C21", "OUTCOME_HIT", listsAtMost(1000)},
	{"resets team/prod with team", "reset/scope", "C21", "OUTCOME_MISS", separatedBy("/")},
	{"resets team:prod with team", "reset/scope", "C21", "OUTCOME_MISS", separatedBy(":")},
	{"resets Team with team", "reset/scope", "C21", "OUTCOME_MISS", namesFoldersBy(strings.EqualFold)},
	{"resets a/b with a_b", "reset/scope", "C21", "OUTCOME_MISS", namesFoldersBy(func(name, namespace string) bool {
		safe := strings.NewReplacer("/", "_", ":", "_")
		return safe.Replace(name) == safe.Replace(namespace)
	})},
	{"reads its index only at the start", "history/shared", "C28", "OUTCOME_MISS", func(r *remote) {
		var index sync.Map
		paths, _ := r.list()
		for _, path := range paths {
			index.Store(path, true)
		}
		r.write = func(key sdk.Key, slot []byte) error {
			index.Store(r.path(key), true)
			return r.replace(key, slot)
		}
		r.has = func(key sdk.Key) bool {
			_, known := index.Load(r.path(key))
			return known && r.exists(key)
		}
	}},
	{"remembers a miss for good", "history/shared", "C28", "OUTCOME_MISS", func(r *remote) {
		var answers sync.Map
		r.has = func(key sdk.Key) bool {
			answer, _ := answers.LoadOrStore(key, r.exists(key))
			return answer.(bool)
		}
	}},
	{"puts its process id in names", "history/shared", "C28", "OUTCOME_MISS", func(r *remote) { r.folder += fmt.Sprint(os.Getpid()) }},
	{"empties its folder when it opens", "history/shared", "C28", "OUTCOME_MISS", func(r *remote) { _ = os.RemoveAll(r.folder) }},
	{"logs a header for basic authentication", "options/log", "C5", "(secret)", func(r *remote) {
		r.env.Logger.Debug("request", "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("user:"+r.Token)))
	}},
	{secretBug, "options/log", "C5", "Token:(secret)", func(r *remote) { r.env.Logger.Warn(fmt.Sprintf("opening %+v", r.remoteOptions)) }},
	{"logs its token for debugging", "options/log", "C5", "?token=(secret)", func(r *remote) {
		r.roundTrip = func(ctx context.Context) error {
			r.env.Logger.Debug("request", "path", "/kv?token="+url.QueryEscape(r.Token))
			return r.wait(ctx)
		}
	}},
	{"quotes its token in an error", "options/log", "C5", "(secret) is not valid", func(r *remote) {
		if r.Token != "" {
			r.roundTrip = func(context.Context) error { return fmt.Errorf("%w: %s is not valid", sdk.ErrDenied, r.Token) }
		}
	}},
	{"leaves a file open after a miss", "resources/leaks", "C29", "open files", onMiss(func(r *remote) error {
		r.leakFile()
		return nil
	})},
	{"leaves a file open now and then", "resources/leaks", "C29", "open files", func(r *remote) {
		var requests atomic.Int64
		r.roundTrip = func(ctx context.Context) error {
			if requests.Add(1)%50 == 0 {
				r.leakFile()
			}
			return r.wait(ctx)
		}
	}},
	{"leaves a file open when it is cancelled", "resources/leaks", "C29", "open files", func(r *remote) {
		r.transfer = func(ctx context.Context, work func(context.Context) error) error {
			// Loads of one batch end at different times, so some are under way at any moment.
			select {
			case <-time.After(rand.N(20 * time.Millisecond)):
			case <-ctx.Done():
				r.leakFile()
			}
			return work(ctx)
		}
	}},
	{"leaves a thread after a miss", "resources/leaks", "C29", "threads", onMiss(func(*remote) error {
		started := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			close(started)
			select {}
		}()
		<-started
		return nil
	})},
	{"leaves a process after a miss", "resources/leaks", "C29", "child processes", onMiss(func(*remote) error { return exec.Command("true").Start() })},
	{"loses a pooled connection after a miss", "resources/leaks", "C29", "pool is empty", func(r *remote) {
		var lost atomic.Int64
		onMiss(func(*remote) error {
			if lost.Add(1) > 100 {
				return errors.New("the pool is empty")
			}
			return nil
		})(r)
	}},
	{tenantFieldBug, "history/erase", "C30", "", func(r *remote) {
		var tenant atomic.Value
		r.onStore = func(chunks []sdk.Chunk) { tenant.Store(chunks[0].Tenant) }
		r.tenantOf = func(sdk.Chunk) sdk.Tenant { return tenant.Load().(sdk.Tenant) }
	}},
	{storedBeforeBug, "history/shared", "C11", "", func(r *remote) {
		var written sync.Map
		r.onRemove = func(path string) { written.Delete(path) }
		r.write = func(key sdk.Key, slot []byte) error {
			if _, ok := written.Load(r.path(key)); ok {
				return nil
			}
			written.Store(r.path(key), true)
			return r.replace(key, slot)
		}
	}},
	{zeroPagesBug, "history/simple", "C10", "zero bytes", func(r *remote) {
		r.read = func(file io.Reader, slot []byte) error {
			value := make([]byte, len(slot))
			err := readAll(file, value)
			for at := 0; at < len(value); at += 4096 {
				if page := value[at:min(at+4096, len(value))]; !bytes.Equal(page, make([]byte, 4096)) {
					copy(slot[at:], page)
				}
			}
			return err
		}
	}},
	{permitBug, "resources/leaks", "C6", "nothing in time", func(r *remote) {
		permits := make(chan struct{}, 32)
		r.transfer = func(ctx context.Context, work func(context.Context) error) error {
			select {
			case permits <- struct{}{}:
			case <-ctx.Done():
				return ctx.Err()
			}
			err := work(ctx)
			if !errors.Is(err, io.ErrUnexpectedEOF) {
				<-permits
			}
			return err
		}
	}},
	{"writes rival stores to one temporary file", "history/one-key", "C14", "", func(r *remote) {
		r.write = func(key sdk.Key, slot []byte) error {
			partial := filepath.Join(r.Dir, key.String()+".partial")
			file, err := os.Create(partial)
			if err != nil {
				return err
			}
			defer file.Close()
			for part := range slices.Chunk(slot, 64<<10) {
				time.Sleep(100 * time.Microsecond) // Each part crosses a network.
				_, _ = file.Write(part)
			}
			_ = os.Rename(partial, r.path(key)) // The rival may have renamed it.
			return nil
		}
	}},
	{"renames one temporary file for rival stores", "history/one-key", "C14", "", func(r *remote) {
		r.write = func(key sdk.Key, slot []byte) error {
			partial := filepath.Join(r.Dir, key.String()+".partial")
			return errors.Join(os.WriteFile(partial, slot, 0o600), os.Rename(partial, r.path(key)))
		}
	}},
	{"cuts a long namespace short", "history/namespaces", "C11", "", func(r *remote) {
		r.folder = filepath.Join(r.Dir, fmt.Sprintf("%x", sha256.Sum256([]byte(r.env.Namespace[:min(255, len(r.env.Namespace))]))))
	}},
	{"trims its values", "history/simple", "C12", "", func(r *remote) {
		r.write = func(key sdk.Key, slot []byte) error { return r.replace(key, bytes.TrimRight(slot, "\x00")) }
	}},
	{"takes an outage for bad options", "outage/start", "C5", "without store_down", func(r *remote) { r.openError = errors.New("cannot connect") }},
	{"hides an outage", "outage/midway", "C8", "OUTCOME_MISS", func(r *remote) {
		r.roundTrip = func(ctx context.Context) error { return ctx.Err() }
		r.has = func(key sdk.Key) bool { return !r.down() && r.exists(key) }
	}},
	{"keeps a dead connection in its pool", "outage/idle", "C8", "broken pipe", func(r *remote) {
		var boot atomic.Value
		r.roundTrip = func(ctx context.Context) error {
			now, _ := os.ReadFile(filepath.Join(r.Dir, bootFile))
			if before := boot.Swap(string(now)); before != nil && before != string(now) {
				return errors.New("broken pipe")
			}
			return r.wait(ctx)
		}
	}},
	{"keeps a buffer from every load", "resources/soak", "C29", "memory to level off", func(r *remote) {
		r.read = func(file io.Reader, slot []byte) error {
			err := readAll(file, slot)
			r.hold(slices.Clone(slot))
			return err
		}
	}},
}

// remoteConfig stands for an outage with a file.
func remoteConfig(bug, dir string) conformance.Config {
	return conformance.Config{
		Spec: remoteSpec(bug, dir, 0), Destructive: true, Pressure: 2 << 20,
		StopStore: func(context.Context) error { return os.WriteFile(filepath.Join(dir, downFile), nil, 0o600) },
		StartStore: func(context.Context) error {
			return errors.Join(os.WriteFile(filepath.Join(dir, bootFile), fmt.Append(nil, time.Now()), 0o600), os.Remove(filepath.Join(dir, downFile)))
		},
	}
}

func TestEachRemoteBugFailsItsCase(t *testing.T) {
	t.Parallel()
	for _, b := range remoteBugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			config := remoteConfig(b.name, t.TempDir())
			if b.rule == "C28" || b.name == permitBug || b.name == claimBug {
				config.Timeout = 2 * time.Second
			}
			failure := expectCaught(t, config, b.testCase, b.rule)
			if !strings.HasPrefix(b.testCase, "history/") && !stalled(config, failure) && !strings.Contains(failure.Expected+failure.Got, b.evidence) {
				t.Errorf("want a failure that shows %q", b.evidence)
			}
		})
	}
}

func TestRemoteConnectorPasses(t *testing.T) {
	t.Parallel()
	config := remoteConfig("", t.TempDir())
	config.Search = *search
	expectSkipped(t, run(t, config), "history/pressure", "lookup/sources", "peers/named", "tenants/figures")
}

func TestFilesThatGrowWithTheBytesStoredAreNoLeak(t *testing.T) {
	t.Parallel()
	report := run(t, conformance.Config{Spec: remoteSpec(keepsSegments, t.TempDir(), 0), Filter: "^resources/leaks", Search: 1})
	if result := report.Results[0]; !report.OK() || !strings.Contains(result.Note, "rises with the bytes") {
		t.Errorf("got %+v\n%v", result, result.Failure)
	}
}

func TestAFailingHistoryIsShrunkAndRepeatedByItsSeed(t *testing.T) {
	t.Parallel()
	config := remoteConfig(zeroPagesBug, t.TempDir())
	config.Filter, config.Search, config.Seed = "^history/simple", untilCaught, 1
	failure := run(t, config).Results[0].Failure
	if failure == nil {
		t.Fatal("the bug was not caught")
	}
	t.Log(failure)
	if strings.Count(failure.Story, "OP_STORE") != 1 || !strings.Contains(failure.Story, "OP_LOAD") || !strings.Contains(failure.Cause, "skips zeros") {
		t.Error("want the story of a store and a load, and a cause that the bytes show")
	}
	config.Seed = failure.Seed
	if again := run(t, conformance.WithoutShrinking(config)).Results[0]; again.Failure == nil || again.Histories > 0 {
		t.Errorf("with that seed: %+v", again)
	}
}

// One key after another, 4,096 keys would take this store 80 seconds.
func TestASlowStorePassesTheLargestCalls(t *testing.T) {
	t.Parallel()
	expectSkipped(t, run(t, conformance.Config{Spec: remoteSpec("", t.TempDir(), 20*time.Millisecond), Filter: "^jobs/large"}))
}

func TestAClientKilledToCancelDoesNotFailTheNextCase(t *testing.T) {
	t.Parallel()
	spec := remoteSpec(killsItsClient, t.TempDir(), 10*time.Millisecond)
	expectSkipped(t, run(t, conformance.Config{Spec: spec, Filter: "^(cancel/grace|stop/clean)"}))
}

func TestAShortReadIsFirstReportedAsOne(t *testing.T) {
	t.Parallel()
	report := run(t, conformance.Config{Spec: remoteSpec(shortReadBug, t.TempDir(), 0), Filter: "^(calls|roundtrip/[sk])"})
	if first := report.Results[0]; first.Name != "roundtrip/sizes" || !strings.Contains(fmt.Sprint(first.Failure), "io.ReadFull") {
		t.Errorf("the first result is %s: %v", first.Name, first.Failure)
	}
}

func TestTheConfiguredChunkSizeIsTested(t *testing.T) {
	t.Parallel()
	config := conformance.Config{Spec: remoteSpec("loads only the first 5 MiB", t.TempDir(), 0), Filter: "^roundtrip/large", ChunkSize: 5<<20 + 1}
	if failure := run(t, config).Results[0].Failure; !strings.Contains(fmt.Sprint(failure), "5246976 bytes") {
		t.Errorf("got %v, want a failure at the configured size", failure)
	}
}

func TestAConfiguredSecretIsNeverPrinted(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	spec := remoteSpec(secretBug, t.TempDir(), 0)
	spec.Options["token"] = "correct-horse"
	report := run(t, conformance.Config{Spec: spec, Filter: "^options/", Logger: hclog.New(&hclog.LoggerOptions{Output: &log})})
	text, _ := json.Marshal(report)
	if report.OK() || !strings.Contains(log.String(), "Token:(secret)") || strings.Contains(log.String()+string(text), "correct-horse") {
		t.Errorf("the report is %s\nand the log %s", text, &log)
	}
}

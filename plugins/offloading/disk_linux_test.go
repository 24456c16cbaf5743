package offloading

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk"
)

// fileBytes is what a test's chunk counts on disk: its trailer takes a block.
const fileBytes = 2 * valueBytes

func diskOf(dir string, chunks int) settings {
	return settings{"path": dir, "size": chunks * fileBytes}
}

func diskOnly(dir string, chunks int) settings {
	return settings{"memory": 0, "eviction": "lru", "disk": diskOf(dir, chunks)}
}

func namespaceDir(dir string) string {
	digest := sha256.Sum256([]byte(testEnv().Namespace))
	return fmt.Sprintf("%s/kvhost-v1/%x", dir, digest[:16])
}

func fileOf(dir string, chunk sdk.Chunk) string {
	return fmt.Sprintf("%s/%x/%s", namespaceDir(dir), chunk.Key[:1], chunk.Key)
}

// bytesIn measures the chunks and drafts of all namespaces, in whole blocks.
func bytesIn(t testing.TB, dir string) (total int64) {
	t.Helper()
	files, err := filepath.Glob(dir + "/kvhost-v1/*/??/*")
	must(t, err)
	for _, file := range files {
		info, err := os.Lstat(file)
		if !errors.Is(err, fs.ErrNotExist) {
			must(t, err)
		}
		if err == nil && info.Mode().IsRegular() {
			total += (info.Size() + 4095) / 4096 * 4096
		}
	}
	return total
}

func TestDiskHitsArePromoted(t *testing.T) {
	h := start(t, settings{"memory_chunks": 4, "eviction": "lru", "disk": diskOf(t.TempDir(), 20)})
	a := prompt("a", 6)
	want(t, "cold", h.serve(a), "......")
	want(t, "longer than memory", h.serve(a), "mmmmdd")
	h.serve(prompt("b", 4))
	want(t, "pushed out of memory", h.serve(a), "dddddd")
	want(t, "promoted", h.serve(a), "mmmmdd")
}

func TestQueueOfDiskHitsLeavesRoomForStores(t *testing.T) {
	h := start(t, settings{"memory_chunks": 4, "eviction": "lru", "disk": diskOf(t.TempDir(), 100)})
	for i := range 20 {
		h.serve(prompt(fmt.Sprint(i), 4))
	}
	running := h.hint(prompt("running", 4))
	for i := range 20 {
		want(t, "queued", h.lookup(h.hint(prompt(fmt.Sprint(i), 4))), "####")
	}
	want(t, "evictions by lookups", h.stat("memory", "evicted_chunks"), 19*4)
	for i := range 19 {
		want(t, "admitted", strings.ReplaceAll(h.load(prompt(fmt.Sprint(i), 4)), "m", "d"), "dddd")
	}
	want(t, "stored", h.store(running), "####")
	want(t, "found", h.lookup(running), "####")
	want(t, "in memory", h.stat("memory", "chunks"), 4)
}

func TestNextProcessEvictsWhatWasUsedLeastAndTailsFirst(t *testing.T) {
	dir := t.TempDir()
	a, b := prompt("a", 4), prompt("b", 4)
	first := start(t, settings{"disk": diskOf(dir, 8)})
	first.serve(a)
	first.serve(b)
	want(t, "a again", first.serve(a), "mmmm")
	first.close()

	second := start(t, diskOnly(dir, 8))
	awaitSurvey(t, second, 8)
	second.serve(prompt("c", 2))
	want(t, "a and b", second.load(a)+second.load(b), "dddddd..")
}

func awaitSurvey(t *testing.T, h *host, chunks int64) {
	t.Helper()
	eventually(t, "the survey", func() bool { return h.stat("disk", "chunks") == chunks })
}

func TestHostsShareChunksAndOneSize(t *testing.T) {
	const room = 32
	dir := t.TempDir()
	one, other := start(t, diskOnly(dir, room)), start(t, diskOnly(dir, room))
	for i := range room / 4 {
		one.serve(prompt(fmt.Sprint(i), 4))
	}
	want(t, "the other's hit", other.serve(prompt("0", 4)), "dddd")
	for i := range 40 {
		want(t, "a prompt that only one host uses", one.serve(prompt("0", 4)), "dddd")
		fresh := prompt(fmt.Sprint("new", i), 4)
		other.serve(fresh)
		want(t, "a new prompt", other.lookup(fresh), "####")
		want(t, "bytes on disk", bytesIn(t, dir), room*fileBytes)
	}
	if held := other.stat("disk", "chunks"); held < room*3/4 {
		t.Errorf("the busy host has the use of only %d chunks of %d", held, room)
	}
}

func TestSmallerSizeTakesEffectAtTheNextStore(t *testing.T) {
	dir := t.TempDir()
	start(t, diskOnly(dir, 20)).serve(prompt("a", 20))
	h := start(t, diskOnly(dir, 5))
	awaitSurvey(t, h, 20)
	h.serve(prompt("b", 1))
	want(t, "bytes on disk", bytesIn(t, dir), 5*fileBytes)
}

func TestResetLeavesOtherNamespacesAndFormats(t *testing.T) {
	dir, elsewhere := t.TempDir(), testEnv()
	elsewhere.Namespace = "../test/*"
	future := filepath.Join(dir, "kvhost-v2", "chunk")
	must(t, os.MkdirAll(filepath.Dir(future), 0o700))
	must(t, os.WriteFile(future, nil, 0o600))
	given := settings{"disk": diskOf(dir, 4)}
	h, peer, other := start(t, given), start(t, diskOnly(dir, 4)), startIn(t, elsewhere, given)
	other.serve(prompt("b", 4))
	_, err := h.Store(t.Context(), prompt("a", 4)) // Not flushed.
	must(t, err)

	must(t, h.Connector.(sdk.Resetter).Reset(t.Context()))
	want(t, "after the reset", h.lookup(prompt("a", 4))+peer.lookup(prompt("a", 4)), "........")
	want(t, "bytes on disk", bytesIn(t, dir), 4*fileBytes)
	want(t, "the other namespace", startIn(t, elsewhere, given).load(prompt("b", 4)), "dddd")
	want(t, "a peer's stores", peer.store(prompt("c", 4)), "####")
	_, err = os.Stat(future)
	must(t, err)
}

func TestFilesArePrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "kv")
	start(t, diskOnly(dir, 4)).serve(prompt("a", 2))
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestDamagedFileCostsOnlyItself(t *testing.T) {
	a := prompt("a", 4)
	for name, damage := range map[string]func(dir, path string) error{
		"truncated":     func(_, path string) error { return os.Truncate(path, valueBytes) },
		"empty":         func(_, path string) error { return os.Truncate(path, 0) },
		"grown":         func(_, path string) error { return os.Truncate(path, fileBytes) },
		"another's":     func(dir, path string) error { return errors.Join(os.Remove(path), os.Link(fileOf(dir, a[0]), path)) },
		"a broken link": func(_, path string) error { return errors.Join(os.Remove(path), os.Symlink(path, path)) },
		"a pipe":        func(_, path string) error { return errors.Join(os.Remove(path), unix.Mkfifo(path, 0o600)) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			h := start(t, diskOnly(dir, 8))
			h.serve(a)
			must(t, damage(dir, fileOf(dir, a[2])))
			want(t, "load", h.load(a), "dd.d")
			want(t, "errors", h.stat("disk", "read_errors"), 1)
			want(t, "next request", h.serve(a), "dd.#")
			want(t, "healed", h.serve(a), "dddd")
		})
	}
}

func TestStoresResumeAfterOthersChangeTheDirectory(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"all removed": os.RemoveAll,
		"chunks removed": func(dir string) error {
			shards, err := filepath.Glob(namespaceDir(dir) + "/??")
			for _, shard := range shards {
				err = errors.Join(err, os.RemoveAll(shard))
			}
			return err
		},
		"counts removed": func(dir string) error { return os.Remove(namespaceDir(dir) + "/usage") },
		"counts zeroed":  func(dir string) error { return os.WriteFile(namespaceDir(dir)+"/usage", make([]byte, 4096), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			h := start(t, diskOnly(dir, 6))
			h.serve(prompt("a", 6))
			must(t, change(dir))
			for _, name := range []string{"b", "c", "d"} {
				h.serve(prompt(name, 6))
			}
			want(t, "load", h.load(prompt("d", 6)), "dddddd")
			want(t, "bytes on disk", bytesIn(t, dir), 6*fileBytes)
		})
	}
}

func TestUnusableDirectoryLeavesTheMemoryTier(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "kv")
	must(t, os.WriteFile(dir, nil, 0o600))
	restarted := testEnv()
	restarted.Generation = 1
	h := startIn(t, restarted, settings{"disk": diskOf(dir, 8)})
	a, b := prompt("a", 2), prompt("b", 2)
	want(t, "two requests", h.serve(a)+h.serve(a), "..mm")
	want(t, "errors are counted", h.stat("disk", "write_errors"), 2)
	must(t, h.Delete(t.Context(), []sdk.Key{a[0].Key}))

	must(t, os.Remove(dir))
	h.serve(b)
	want(t, "once it is fixed", start(t, diskOnly(dir, 8)).load(b), "dd")
}

func TestFrozenHostCostsOnlyStores(t *testing.T) {
	dir := t.TempDir()
	h := start(t, diskOnly(dir, 8))
	a, b := prompt("a", 2), prompt("b", 3)
	h.serve(a)
	frozen := hold(t, namespaceDir(dir)+"/usage")
	want(t, "hits", h.serve(a), "dd")
	want(t, "stores", h.store(b), "!!!")
	must(t, h.Delete(t.Context(), []sdk.Key{a[1].Key}))
	want(t, "deleted", h.lookup(a), "#.")
	must(t, frozen.Close())
	want(t, "stores, later", h.store(b), "###")
}

// hold locks a file as another process would.
func hold(t *testing.T, path string) *os.File {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	must(t, unix.Flock(int(file.Fd()), unix.LOCK_EX))
	return file
}

func TestStartRemovesOnlyAbandonedFiles(t *testing.T) {
	dir := t.TempDir()
	a := prompt("a", 1)
	start(t, diskOnly(dir, 8)).serve(a)
	file, trash := fileOf(dir, a[0]), namespaceDir(dir)+".X.trash"
	dead, live, notOurs := file+".DEAD.tmp", file+".LIVE.tmp", filepath.Dir(file)+"/notes.tmp"
	must(t, errors.Join(os.WriteFile(dead, nil, 0o600), os.WriteFile(notOurs, nil, 0o600), os.MkdirAll(trash+"/00", 0o700)))
	hold(t, live)

	h := start(t, diskOnly(dir, 8))
	awaitSurvey(t, h, 1)
	eventually(t, "the trash to go", func() bool { return unix.Access(trash, unix.F_OK) != nil })
	h.close()
	for path, stays := range map[string]bool{file: true, live: true, notOurs: true, dead: false, trash: false} {
		_, err := os.Stat(path)
		want(t, path+" stays", err == nil, stays)
	}
}

func TestADeleteThatWaitsForTheDiskHoldsUpNothing(t *testing.T) {
	h := start(t, settings{"disk": diskOf(t.TempDir(), 8)})
	a := prompt("a", 2)
	h.serve(a)
	c := h.Connector.(flushing)
	unwritten := c.backlog.reserve(prompt("slow", 1))
	drain := sync.OnceFunc(func() { c.backlog.release(unwritten) })
	defer drain()

	deleted := make(chan error, 1)
	go func() { deleted <- h.Delete(t.Context(), []sdk.Key{a[1].Key}) }()
	eventually(t, "the delete to begin", func() bool { return h.stat("memory", "chunks") == 1 })
	giveUp := time.AfterFunc(20*time.Second, drain)
	want(t, "load meanwhile", h.load(a), "md")
	outcomes, err := h.Store(t.Context(), prompt("b", 1))
	must(t, err)
	want(t, "store meanwhile", draw(outcomes), "#")
	want(t, "both ended before the backlog drained", giveUp.Stop(), true)

	drain()
	must(t, <-deleted)
	want(t, "the load brought nothing back", h.load(a), "m.")
}

package offloading

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
	"github.com/kvhost/kvhost/sdk"
)

// These tests give the disk tier the delays and errors of a network file system. Those
// with delays run on a virtual clock, on which nothing else takes any time.

func slowBy(delay time.Duration) vfs.FS {
	return vfs.Inject(vfs.OS(""), func(string, string) error {
		time.Sleep(delay)
		return nil
	})
}

// faults fails the operation that it is set to.
type faults struct{ current atomic.Pointer[fault] }

type fault struct {
	op  string
	err error
}

func (f *faults) set(op string, err error) { f.current.Store(&fault{op, err}) }

func (f *faults) fs() vfs.FS {
	return vfs.Inject(vfs.OS(""), func(op, path string) error {
		if set := f.current.Load(); set != nil && set.op == op && filepath.Base(path) != "usage" {
			return set.err
		}
		return nil
	})
}

func (h *host) health() sdk.Health { return h.Connector.(sdk.HealthReporter).Health()[0] }

func TestALongPromptHitsInFullOnASlowFileSystem(t *testing.T) {
	dir := t.TempDir()
	a := of(alice, prompt("a", 128))
	start(t, diskOnly(dir, 1000)).serve(a)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(100 * 365 * 24 * time.Hour) // The clock starts in 2000, before the files' times.
		env := testEnv()
		env.LookupTimeout = 250 * time.Millisecond
		h := startOn(t, slowBy(8*time.Millisecond), env, diskOnly(dir, 1000))
		began := time.Now()
		want(t, "lookup", h.lookup(a), strings.Repeat("#", 128))
		looked := time.Since(began)
		want(t, "load", h.load(a), strings.Repeat("d", 128))
		t.Logf("the lookup took %v, and the load %v", looked, time.Since(began)-looked)
		want(t, "both end within half a second", time.Since(began) < 500*time.Millisecond, true)

		h.close()
		info, err := os.Stat(fileOf(dir, a[127]))
		must(t, err)
		want(t, "the use is recorded", began.Sub(info.ModTime()) < time.Second, true)
	})
}

// storeRate returns how many chunks a second some hosts store together at 5 ms a call,
// once each has stored warmUp. It checks the size and the count at the end.
func storeRate(t *testing.T, hosts, room, warmUp, chunksInCall int) (rate float64) {
	measured := 24 * chunksInCall
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var all []*host
		for range hosts {
			all = append(all, startOn(t, slowBy(5*time.Millisecond), testEnv(), diskOnly(dir, room)))
		}
		store := func(round string, chunks int) {
			var running sync.WaitGroup
			for n, h := range all {
				running.Go(func() {
					for call := range chunks / chunksInCall {
						want(t, "stores", h.store(prompt(fmt.Sprint(round, n, "/", call), chunksInCall)), strings.Repeat("#", chunksInCall))
					}
				})
			}
			running.Wait()
		}
		store("warm", warmUp)
		began := time.Now()
		store("measured", measured)
		rate = float64(hosts*measured) / time.Since(began).Seconds()

		for _, h := range all {
			h.close()
		}
		size, used := int64(room*fileBytes), bytesIn(t, dir)
		want(t, fmt.Sprintf("%d bytes are within 1%% a host of %d", used, size), used <= size+int64(hosts)*size/100, true)
		want(t, fmt.Sprintf("%d bytes are most of what fits", used), used > min(size, int64(hosts*(warmUp+measured)*fileBytes))*9/10, true)
	})
	return rate
}

func TestHostsDoNotTakeTurnsToStore(t *testing.T) {
	for name, c := range map[string]struct{ room, held, chunksInCall int }{
		"with room":           {1 << 20, 64, 16},
		"one chunk at a time": {1 << 20, 16, 1},
		"full":                {1024, 1024, 16},
	} {
		t.Run(name, func(t *testing.T) {
			one, four := storeRate(t, 1, c.room, c.held, c.chunksInCall), storeRate(t, 4, c.room, c.held/4, c.chunksInCall)
			t.Logf("one host stores %.0f chunks a second, and four %.0f", one, four)
			want(t, "four are three times as fast", four >= 3*one, true)
		})
	}
}

func TestAReadErrorIsAMissAndTheFilesStay(t *testing.T) {
	dir := t.TempDir()
	var f faults
	h := startOn(t, f.fs(), testEnv(), diskOnly(dir, 8))
	a := prompt("a", 4)
	h.serve(a)
	for _, op := range []string{"open", "stat", "read"} {
		for _, err := range []error{unix.EIO, unix.ESTALE, unix.EMFILE, unix.ENOMEM} {
			f.set(op, err)
			want(t, fmt.Sprint(op, " with ", err), h.load(a), "....")
			want(t, "it shows", h.health().Down, true)
			f.set("", nil)
			want(t, "afterwards", h.load(a), "dddd")
		}
	}
}

func TestAFileThatStaysUnreadableIsReplacedByTheNextStore(t *testing.T) {
	dir := t.TempDir()
	a := prompt("a", 2)
	start(t, diskOnly(dir, 8)).serve(a)
	path := fileOf(dir, a[1])
	must(t, os.Link(path, dir+"/bad sector"))
	bad, err := os.Stat(path)
	must(t, err)
	h := startOn(t, vfs.Inject(vfs.OS(""), func(op, path string) error {
		if info, _ := os.Stat(path); op == "read" && os.SameFile(info, bad) {
			return unix.EIO
		}
		return nil
	}), testEnv(), diskOnly(dir, 8))
	want(t, "load, store, load", h.load(a)+" "+h.store(a[1:])+" "+h.load(a), "d. # dd")
	want(t, "bytes counted", h.stat("disk", "bytes"), 2*fileBytes)
}

func TestAnErrorAtCloseFailsTheStore(t *testing.T) {
	dir := t.TempDir()
	var f faults
	h := startOn(t, f.fs(), testEnv(), diskOnly(dir, 8))
	f.set("close", unix.EDQUOT)
	a := prompt("a", 2)
	// One to a call: two that are written at once compete for the quota, and the loser is declined.
	want(t, "stores and lookup", h.store(a[:1])+h.store(a[1:])+h.lookup(a), "!!..")
	want(t, "bytes on disk, and counted", bytesIn(t, dir)+h.stat("disk", "bytes"), 0)
}

// absenceCache remembers absent names until their directory is refreshed, as an NFS client does.
type absenceCache struct {
	vfs.FS
	absent sync.Map
}

func (c *absenceCache) Volume(string) (vfs.Volume, error) {
	return vfs.Volume{CachesAbsence: true}, nil
}

func (c *absenceCache) walk(path string) error {
	if parent := filepath.Dir(path); parent != path {
		if err := c.walk(parent); err != nil {
			return err
		}
	}
	if _, known := c.absent.Load(path); known {
		return fs.ErrNotExist
	}
	_, err := os.Lstat(path)
	if err != nil {
		c.absent.Store(path, nil)
	}
	return err
}

func (c *absenceCache) Lstat(path string) (fs.FileInfo, error) {
	if err := c.walk(filepath.Clean(path)); err != nil {
		return nil, err
	}
	return c.FS.Lstat(path)
}

func (c *absenceCache) List(dir string) ([]fs.DirEntry, error) {
	if err := c.walk(filepath.Clean(dir)); err != nil {
		return nil, err
	}
	return c.FS.List(dir)
}

func (c *absenceCache) Refresh(dir string) error {
	err := c.walk(dir)
	for path := range c.absent.Range {
		if err == nil && filepath.Dir(path.(string)) == dir {
			c.absent.Delete(path)
		}
	}
	return err
}

func TestAnotherHostsStoreIsSeenThroughACacheOfAbsentNames(t *testing.T) {
	dir := t.TempDir()
	env := testEnv()
	env.Role = sdk.Consumer
	reader, writer := startOn(t, &absenceCache{FS: vfs.OS("")}, env, diskOnly(dir, 200)), start(t, diskOnly(dir, 200))
	for _, name := range []string{"into an empty directory", "beside other files"} {
		a := prompt(name, 64)
		want(t, "before", reader.lookup(a), strings.Repeat(".", 64))
		writer.serve(a)
		want(t, name, reader.lookup(a), strings.Repeat("#", 64))
	}
}

func TestDroppingATenantSeesThroughACacheOfAbsentNames(t *testing.T) {
	dir := t.TempDir()
	purger, writer := startOn(t, &absenceCache{FS: vfs.OS("")}, testEnv(), diskOnly(dir, 200)), start(t, diskOnly(dir, 200))
	a := of(alice, prompt("a", 16))
	for _, name := range []string{"from a new directory", "under names that it has missed"} {
		purger.lookup(a)
		writer.serve(a)
		purger.dropTenant(alice)
		want(t, name, writer.lookup(a), strings.Repeat(".", 16))
	}
}

func TestAResetFailsUntilItsFilesAreGone(t *testing.T) {
	dir := t.TempDir()
	var f faults
	h := startOn(t, f.fs(), testEnv(), diskOnly(dir, 8))
	h.serve(prompt("a", 4))
	f.set("list", unix.EIO)
	want(t, "it fails", h.Connector.(sdk.Resetter).Reset(t.Context()) != nil, true)
	f.set("", nil)
	must(t, h.Connector.(sdk.Resetter).Reset(t.Context()))
	want(t, "files", len(filesIn(t, dir)), 0)
}

func TestOpeningNamesTheOperationThatFailsAndLeavesNothing(t *testing.T) {
	for op, named := range map[string]string{
		"mkdir": "make a directory", "create": "create a file", "trylock": "lock a file", "truncate": "set a file's length",
		"write": "write a file", "close": "write a file", "touch": "set a file's time", "rename": "rename a file",
		"open": "open a file", "read": "read a file", "list": "list a directory", "remove": "remove a file", "none": "",
	} {
		dir := t.TempDir()
		var f faults
		f.set(op, unix.EPERM)
		h := startOn(t, f.fs(), testEnv(), diskOnly(dir, 8))
		if health := h.health(); health.Down != (named != "") || health.Down && !strings.Contains(health.LastError.Error(), "cannot "+named) {
			t.Errorf("with %s failing, the health is %+v", op, health)
		}
		h.close()
		if left, _ := os.ReadDir(dir); len(left) > 0 && op != "remove" && op != "list" {
			t.Errorf("with %s failing, %v is left", op, left)
		}
	}
}

func TestAResetEmptiesADirectoryThatCannotBeRenamed(t *testing.T) {
	onVolume(t, "size=16m", func(dir string) {
		for _, name := range []string{"image", "upper", "work", "merged"} {
			must(t, os.Mkdir(dir+"/"+name, 0o700))
		}
		a := of(alice, prompt("a", 4))
		builder := start(t, diskOnly(dir+"/image", 8))
		builder.serve(a)
		builder.close()
		layers := fmt.Sprintf("lowerdir=%[1]s/image,upperdir=%[1]s/upper,workdir=%[1]s/work", dir)
		if err := unix.Mount("overlay", dir+"/merged", "overlay", 0, layers); err != nil {
			t.Skipf("cannot mount an overlay: %v", err)
		}
		h := start(t, diskOnly(dir+"/merged", 8))
		must(t, h.Connector.(sdk.Resetter).Reset(t.Context()))
		want(t, "files", len(filesIn(t, dir+"/merged")), 0)
		want(t, "erased", h.stat("disk", sdk.StatErasedChunks), 4)
		want(t, "two requests", h.serve(a)+h.serve(a), "....dddd")
	})
}

func TestRootLeavesAnotherUsersDirectoryToThatUser(t *testing.T) {
	const service = 65534
	dir := t.TempDir()
	first := start(t, diskOnly(dir, 8))
	first.serve(prompt("a", 4))
	first.close()
	each := func(do func(path string, owner uint32) error) error {
		return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			var stat unix.Stat_t
			if err != nil || unix.Lstat(path, &stat) != nil {
				return err
			}
			return do(path, stat.Uid)
		})
	}
	if err := each(func(path string, _ uint32) error { return os.Lchown(path, service, service) }); err != nil {
		t.Skipf("this needs root: %v", err)
	}

	root := start(t, diskOnly(dir, 8))
	must(t, root.Connector.(sdk.Resetter).Reset(t.Context()))
	want(t, "erased", root.stat("disk", sdk.StatErasedChunks), 4)
	root.serve(prompt("b", 4))
	root.close()
	must(t, each(func(path string, owner uint32) error {
		want(t, "the owner of "+path, owner, service)
		return nil
	}))
}

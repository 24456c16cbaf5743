package offloading

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	largeBytes = 256 << 10
	slots      = 16
)

// process is the connector in a process of its own, with large values.
type process struct {
	*client.Process
	t      *testing.T
	window *client.Window
}

func launch(t *testing.T, given settings) process {
	t.Helper()
	window, err := client.NewWindow(slots * largeBytes)
	must(t, err)
	env := testEnv()
	env.Window, env.WindowPath, env.MaxValueBytes = window.Bytes(), window.Path(), largeBytes
	self, err := os.Executable()
	must(t, err)
	spec := sdk.Spec{Path: sdk.Path(self), Options: given, LookupTimeout: time.Minute, JobTimeout: time.Minute}
	started, err := client.Start(t.Context(), spec, env)
	must(t, err)
	p := process{started, t, window}
	t.Cleanup(p.kill)
	return p
}

func (p process) kill() {
	p.Kill(errors.New("killed by the test"))
	<-p.Done()
}

// inSlots returns a prompt whose values are in the window, sealed or blank.
func (p process) inSlots(name string, sealed bool) []sdk.Chunk {
	chunks := of(alice, prompt(name, slots))
	for i, chunk := range chunks {
		slot := p.window.Bytes()[i*largeBytes:][:largeBytes]
		if clear(slot); sealed {
			client.Gather(chunk.Key, slot, chunk.Value, make([]byte, largeBytes-valueBytes-16))
		}
		chunks[i].Value = slot
	}
	return chunks
}

// load returns how many chunks of a prompt are there, all of them whole.
func (p process) load(name string) (loaded int) {
	p.t.Helper()
	chunks := p.inSlots(name, false)
	results, err := p.Load(p.t.Context(), chunks)
	must(p.t, err)
	for i, result := range results {
		if result.Outcome == sdk.Loaded && sdk.Verify(chunks[i].Key, chunks[i].Value) {
			loaded++
		} else if result.Outcome != sdk.Missing {
			p.t.Fatalf("chunk %d of %s is %v but not whole", i, name, result.Outcome)
		}
	}
	return loaded
}

func (p process) stat(name string) int64 {
	return (&host{Connector: p.Process, t: p.t}).stat("disk", name)
}

var kills = flag.Int("kills", 100, "how often TestKillsDuringWrites kills the connector")

func TestKillsDuringWrites(t *testing.T) {
	const size = 24 * (largeBytes + 4096)
	dir := t.TempDir()
	drafts := func() []string {
		found, _ := filepath.Glob(namespaceDir(dir) + "/??/*.tmp")
		return found
	}
	var loaded, torn int
	for round := range *kills {
		p := launch(t, settings{"memory": round % 2 << 26, "disk": settings{"path": dir, "size": size}})
		loaded += p.load(fmt.Sprint(round - 1))
		want(t, "files that were committed torn", p.stat("read_errors"), 0)
		chunks := p.inSlots(fmt.Sprint(round), true)
		returned := make(chan struct{})
		go func() {
			defer close(returned)
			_, _ = p.Store(t.Context(), chunks)
		}()
		// The kill comes as a chunk appears, or up to a millisecond later, and so
		// somewhere in writing the next few.
		mark := fileOf(dir, chunks[round%(slots/2)])
		eventually(t, mark, func() bool { return unix.Access(mark, unix.F_OK) == nil })
		for until := time.Now().Add(rand.N(time.Millisecond)); time.Now().Before(until); { //nolint:revive // A sleep is too coarse.
		}
		p.kill()
		<-returned
		must(t, p.window.Close())
		torn += min(len(drafts()), 1)
		if used := bytesIn(t, dir); used > size {
			t.Fatalf("after kill %d there are %d bytes on a disk of %d", round, used, size)
		}
		if bare := unlabelledIn(t, dir); len(bare) > 0 {
			t.Fatalf("after kill %d, a purge of their tenant would miss %v", round, bare)
		}
	}
	t.Logf("%d of %d kills left a draft; %d chunks were found again", torn, *kills, loaded)
	want(t, "each process found the last one's chunks", loaded >= *kills-1, true)
	p := launch(t, settings{"disk": settings{"path": dir, "size": size}})
	eventually(t, "the leftovers to go", func() bool { return len(drafts()) == 0 && p.stat("bytes") == bytesIn(t, dir) })
	must(t, p.DropTenant(t.Context(), alice))
	want(t, "files after the tenant's purge", len(filesIn(t, dir)), 0)
}

func TestStoresResumeWhenTheDiskHasRoomAgain(t *testing.T) {
	dir := t.TempDir()
	p := launch(t, settings{"memory": 0, "disk": settings{"path": dir}})
	store := func(name string) string {
		outcomes, err := p.Store(t.Context(), p.inSlots(name, true))
		must(t, err)
		return draw(outcomes)
	}
	store("before")
	// A limit on the length of files stands in for a full disk.
	var usual unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &usual))
	must(t, unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: largeBytes / 2, Max: usual.Max}, nil))
	want(t, "stores", store("during"), strings.Repeat("!", slots))
	want(t, "errors", p.stat("write_errors"), slots)
	want(t, "loads", p.load("before"), slots)
	want(t, "bytes counted", p.stat("bytes"), bytesIn(t, dir))

	must(t, unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &usual, nil))
	store("after")
	want(t, "loads, later", p.load("after"), slots)
}

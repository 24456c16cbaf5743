package offloading

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

// onVolume runs a test on a tmpfs of its own, in a process that has its own mounts.
func onVolume(t *testing.T, options string, test func(dir string)) {
	const inside = "KVHOST_TEST_OWN_MOUNTS"
	if os.Getenv(inside) != "" {
		dir := t.TempDir()
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, options); err != nil {
			t.Skipf("cannot mount a small volume: %v", err)
		}
		t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
		test(dir)
		return
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inside+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	switch output, err := child.CombinedOutput(); {
	case child.ProcessState == nil || strings.Contains(string(output), "--- SKIP"):
		t.Skipf("this user cannot have mounts of its own: %v %s", err, output)
	case err != nil:
		t.Fatalf("%v\n%s", err, output)
	}
}

func freeBytes(t *testing.T, dir string) int {
	var stat unix.Statfs_t
	must(t, unix.Statfs(dir, &stat))
	return int(stat.Bavail) * int(stat.Bsize)
}

// keepsHitting stores many times what the volume holds, and expects each prompt back.
func keepsHitting(t *testing.T, h *host, prompts int) {
	t.Helper()
	for i := 0; i < prompts && !t.Failed(); i++ {
		fresh := prompt(fmt.Sprint(prompts, i), 8)
		h.serve(fresh)
		want(t, fmt.Sprint("prompt ", i), h.load(fresh), "dddddddd")
	}
}

func TestAVolumeSmallerThanTheSizeEvictsAndKeepsSomeRoom(t *testing.T) {
	const size = 16 << 20
	onVolume(t, fmt.Sprint("size=", size), func(dir string) {
		var log strings.Builder
		env := testEnv()
		env.Logger = hclog.New(&hclog.LoggerOptions{Output: &log})
		h := startIn(t, env, settings{"memory": 0, "eviction": "lru", "disk": settings{"path": dir}})
		want(t, "the start warns: "+log.String(), strings.Contains(log.String(), "size=10GiB room=15MiB"), true)

		keepsHitting(t, h, 600)
		free := freeBytes(t, dir)
		want(t, fmt.Sprint("a twentieth is free: ", free), size/20 <= free && free < size/16, true)
		want(t, "the capacity is what fits", h.stat("disk", "capacity_bytes") < size, true)

		must(t, os.WriteFile(dir+"/another program's", make([]byte, free), 0o600))
		keepsHitting(t, h, 30)
		want(t, "room is made again", freeBytes(t, dir) >= size/20, true)
		want(t, "errors", h.stat("disk", "write_errors"), 0)
	})
}

func TestASizeThatMayNotFitIsNotWarnedOf(t *testing.T) {
	for _, mayNotFit := range []bool{false, true} {
		var log strings.Builder
		env := testEnv()
		env.Logger = hclog.New(&hclog.LoggerOptions{Output: &log})
		startIn(t, env, settings{"memory": 0, "disk": settings{"path": t.TempDir(), "size": 1 << 50, "size_may_not_fit": mayNotFit}})
		want(t, "the start warns: "+log.String(), strings.Contains(log.String(), "less room"), !mayNotFit)
	}
}

func TestAVolumeThatIsFullOfOtherFilesCostsOnlyStores(t *testing.T) {
	onVolume(t, "size=1m", func(dir string) {
		h := start(t, diskOnly(dir, 100))
		a := prompt("a", 2)
		h.serve(a)
		other := dir + "/another program's"
		must(t, os.WriteFile(other, make([]byte, freeBytes(t, dir)), 0o600))
		want(t, "stores", h.store(prompt("b", 2)), "!!")
		want(t, "what could not have made room", h.load(a), "dd")
		must(t, os.Remove(other))
		keepsHitting(t, h, 1)
	})
}

// Like a quota, this shows only when a write fails.
func TestAVolumeWithoutInodesEvicts(t *testing.T) {
	onVolume(t, "size=64m,nr_inodes=400", func(dir string) {
		keepsHitting(t, start(t, diskOnly(dir, 10_000)), 100)
	})
}

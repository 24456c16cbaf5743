// Package machine says how much memory this process may use. In a container that
// is less than the kernel's figures for the machine.
package machine

import (
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"
)

// Libraries such as automemlimit read a control group's limit, but not the room
// that is left under it.

// TotalMemory returns the machine's memory or, if that is less, the limit of a
// control group at or above this process's. limitedBy says which, in words that can
// follow the size, such as "on this machine". If nothing can be read there is no limit.
func TotalMemory() (bytes int64, limitedBy string) { return total(os.DirFS("/")) }

// AvailableMemory is [TotalMemory] less what is in use. The page cache and ZFS's own
// count as free, since the kernel gives them up on demand.
func AvailableMemory() (bytes int64, limitedBy string) { return available(os.DirFS("/")) }

func total(root fs.FS) (int64, string) { return least(root, "MemTotal:", 0, cgroupFiles.readLimit) }

func available(root fs.FS) (int64, string) {
	return least(root, "MemAvailable:", zfsCache(root), cgroupFiles.readRoom)
}

// zfsCache returns how much ZFS would give up, which MemAvailable leaves out.
func zfsCache(root fs.FS) int64 {
	text, _ := fs.ReadFile(root, "proc/spl/kstat/zfs/arcstats") // Without the file there is no ZFS.
	figures := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 {
			figures[fields[0]], _ = strconv.ParseInt(fields[2], 10, 64)
		}
	}
	return max(figures["size"]-figures["c_min"], 0)
}

// least returns the smallest of one figure in /proc/meminfo, plus extra, and one of each control group.
func least(root fs.FS, label string, extra int64, read func(cgroupFiles, fs.FS, string) (int64, bool)) (bytes int64, limitedBy string) {
	bytes = math.MaxInt64
	limitedBy = "on this machine"
	if kib, ok := readNumber(root, "proc/meminfo", label); ok {
		bytes = kib<<10 + extra
	}
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // Without the file there are no groups.
	for line := range strings.Lines(string(memberships)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(line, ":")
		files, ok := cgroupVersions[controllers]
		if !ok {
			continue
		}
		for group = path.Join("/", group); ; group = path.Dir(group) {
			if figure, ok := read(files, root, group); ok && figure < bytes {
				bytes = figure
				limitedBy = "under the memory limit of cgroup " + group
			}
			if group == "/" {
				break
			}
		}
	}
	return bytes, limitedBy
}

type cgroupFiles struct{ mount, limit, usage, statPrefix string }

// cgroupVersions is keyed by the controller's name in /proc/self/cgroup.
var cgroupVersions = map[string]cgroupFiles{
	"":       {"sys/fs/cgroup", "memory.max", "memory.current", ""},
	"memory": {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}

func (c cgroupFiles) readLimit(root fs.FS, group string) (int64, bool) {
	return readNumber(root, path.Join(c.mount, group, c.limit), "")
}

func (c cgroupFiles) readRoom(root fs.FS, group string) (int64, bool) {
	dir := path.Join(c.mount, group)
	limit, ok := c.readLimit(root, group)
	if !ok {
		return 0, false
	}
	used, _ := readNumber(root, path.Join(dir, c.usage), "")
	for _, list := range []string{"active_file ", "inactive_file "} {
		cached, _ := readNumber(root, path.Join(dir, "memory.stat"), c.statPrefix+list)
		used -= cached
	}
	return max(limit-max(used, 0), 0), true
}

// readNumber returns the number that follows label at the start of a line.
func readNumber(root fs.FS, file, label string) (int64, bool) {
	text, _ := fs.ReadFile(root, file) // A missing file has no number.
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, label); ok {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseInt(number, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

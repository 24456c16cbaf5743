package memory

import (
	"io/fs"
	"math"
	"path"
	"strconv"
	"strings"
)

// Available returns how many more bytes this process may use, and in words what sets that
// limit: the machine, or a control group at or above its own. root is "/".
func Available(root fs.FS) (bytes int64, limitedBy string) {
	bytes, limitedBy = math.MaxInt64, "on this machine"
	if kib, ok := readNumber(root, "proc/meminfo", "MemAvailable:"); ok {
		bytes = kib << 10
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
			if room, ok := files.room(root, group); ok && room < bytes {
				bytes, limitedBy = room, "under the memory limit of cgroup "+group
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

// room counts the page cache as free, since the kernel gives it up on demand.
func (c cgroupFiles) room(root fs.FS, group string) (int64, bool) {
	dir := path.Join(c.mount, group)
	limit, ok := readNumber(root, path.Join(dir, c.limit), "")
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

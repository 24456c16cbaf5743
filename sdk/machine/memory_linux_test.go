package machine

import (
	"testing"
	"testing/fstest"
)

func TestMemory(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct {
		files        files
		total, bytes int64
		limitedBy    string
	}{
		"no limit": {files{"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, 99999 << 10, 8 << 20, "on this machine"},
		"ZFS gives its cache up, down to a floor": {files{
			"proc/spl/kstat/zfs/arcstats": "name   type data\nc      4    9999999\nc_min  4    1048576\nsize   4    3145728\n",
		}, 99999 << 10, 10 << 20, "on this machine"},
		"a parent's limit, less all but the page cache": {files{
			"proc/self/cgroup":               "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":   "9000\n",
			"sys/fs/cgroup/a/memory.max":     "5000\n",
			"sys/fs/cgroup/a/memory.current": "3000\n",
			"sys/fs/cgroup/a/memory.stat":    "anon 2300\ninactive_file 500\nactive_file 200\n",
		}, 5000, 2700, "under the memory limit of cgroup /a"},
		"version 1, in a container": {files{
			"proc/self/cgroup":                           "5:cpu,cpuacct:/pod\n4:memory:/pod\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/memory.stat":           "inactive_file 1\ntotal_inactive_file 100\n",
		}, 4000, 3100, "under the memory limit of cgroup /"},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  99999 kB\nMemAvailable:    8192 kB\n")}}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if bytes, limitedBy := total(root); bytes != c.total || limitedBy != c.limitedBy {
			t.Errorf("%s: got a total of %d %s, want %d %s", name, bytes, limitedBy, c.total, c.limitedBy)
		}
		if bytes, limitedBy := available(root); bytes != c.bytes || limitedBy != c.limitedBy {
			t.Errorf("%s: got %d %s, want %d %s", name, bytes, limitedBy, c.bytes, c.limitedBy)
		}
	}
}

func FuzzAvailable(f *testing.F) {
	f.Add("MemAvailable: 8192 kB\n", "0::/a/../a\n", "5000\n", "3000\n", "active_file 200\n")
	f.Fuzz(func(t *testing.T, meminfo, cgroup, limit, usage, stat string) {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte(meminfo)}}
		machine, _ := available(root)
		for name, text := range map[string]string{
			"proc/self/cgroup": cgroup, "sys/fs/cgroup/a/memory.max": limit, "sys/fs/cgroup/a/memory.current": usage, "sys/fs/cgroup/a/memory.stat": stat,
		} {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if bytes, _ := available(root); bytes > machine {
			t.Errorf("%d bytes in a cgroup, on a machine with %d", bytes, machine)
		}
	})
}

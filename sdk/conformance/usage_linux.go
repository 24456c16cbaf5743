package conformance

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// usage is what a process and its descendants hold.
type usage struct {
	files, threads, processes int
	// memory counts private bytes, so not the window's.
	memory int64
}

// add counts a process. One that has just gone counts for nothing.
func (u *usage) add(pid int) {
	dir := fmt.Sprintf("/proc/%d", pid)
	files, _ := os.ReadDir(dir + "/fd")
	threads, _ := os.ReadDir(dir + "/task")
	u.files += len(files)
	u.threads += len(threads)
	u.processes++

	status, _ := os.ReadFile(dir + "/status")
	if _, rest, ok := strings.Cut(string(status), "RssAnon:"); ok {
		kibibytes, _ := strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
		u.memory += kibibytes << 10
	}
	for _, thread := range threads {
		children, _ := os.ReadFile(dir + "/task/" + thread.Name() + "/children")
		for field := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(field)
			u.add(child)
		}
	}
}

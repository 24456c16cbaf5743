package launch

import (
	"os"

	"golang.org/x/sys/unix"
)

// A plugin opens the window through its host's entry in /proc. The kernel hides that
// entry if the host's program has capabilities of its own (setcap), or may be run but not
// read (mode 711). The plugin then inherits the window, and opens its own descriptor.
// That is not the usual way, since a wrapper script may close what it inherits.
const inheritedWindow = "/proc/self/fd/3"

// windowToInherit opens the window if a child could not, and otherwise returns nil.
func windowToInherit(path string) (*os.File, error) {
	dumpable, err := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0)
	if path == "" || err != nil || dumpable == 1 {
		return nil, nil //nolint:nilerr // Without an answer, the usual way is the best guess.
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

// WindowPath returns the name by which the plugin can open the window at path.
func (p *Plugin) WindowPath(path string) string {
	if p.runner != nil && p.runner.window != nil {
		return inheritedWindow
	}
	return path
}

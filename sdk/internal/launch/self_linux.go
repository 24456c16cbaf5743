package launch

import "os"

const runningProgram = "/proc/self/exe"

// startedAs is read at once, since the link follows a file that is moved.
var startedAs, _ = os.Executable()

// programFile returns the file to run for a command line's first word. If that names this
// program, whose file has since been deleted or replaced, it is the copy that the kernel
// keeps. So a built-in connector always restarts, and in its host's version.
func programFile(name string) string {
	if name != startedAs && name != os.Args[0] {
		return name
	}
	running, err := os.Stat(runningProgram)
	if err != nil {
		return name
	}
	if named, err := os.Stat(name); err == nil && os.SameFile(running, named) {
		return name // Or `ps` would call the process "exe".
	}
	return runningProgram
}

package sdk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// exitWithHost ends this process when nobody holds the other end of its standard
// output. The kernel kills only the host's own child with the host, and that may
// be a wrapper script or `go run`.
func exitWithHost() {
	stdout := []unix.PollFd{{Fd: int32(unix.Stdout)}}
	_, err := unix.Poll(stdout, -1)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Poll(stdout, -1)
	}
	if stdout[0].Revents&unix.POLLERR != 0 {
		os.Exit(1)
	}
}

package mooncake

import (
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// socketPair returns two connected sockets. Closing the first interrupts its reader.
func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "lane"), os.NewFile(uintptr(fds[1]), "lane"), nil
}

func thisMachine() machine {
	devices, _ := filepath.Glob("/dev/infiniband/uverbs*")
	m := machine{memory: math.MaxInt64, hasRDMA: len(devices) > 0}
	if info := new(unix.Sysinfo_t); unix.Sysinfo(info) == nil {
		m.memory = int64(info.Totalram) * int64(info.Unit)
	}
	return m
}

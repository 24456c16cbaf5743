package api

import (
	"context"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen opens the listener for [Server.Serve].
func Listen(ctx context.Context, address string) (net.Listener, error) {
	var c net.ListenConfig
	// Go's default is Multipath TCP, whose sockets refuse the filter of ignoreNewClients.
	c.SetMultipathTCP(false)
	return c.Listen(ctx, "tcp", address)
}

// ignoreNewClients has the kernel drop each SYN. A client sends it again a second later
// and is then refused, which tells it that no request was seen. Without this, a
// connection could be set up just before the listener closes, and be reset.
func ignoreNewClients(listener any) {
	const (
		flagsOffset = 13 // in the TCP header
		syn         = 0x02
		wholePacket = 1<<32 - 1
	)
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: syn, Jt: 0, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: wholePacket},
	}
	withDescriptor(listener, func(fd int) {
		// A kernel that refuses leaves only that short race.
		_ = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

// hasInput reports whether a connection has bytes to read, or a listener a client to accept.
func hasInput(socket any) (has bool) {
	withDescriptor(socket, func(fd int) {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		has = ready != 0
	})
	return has
}

// withDescriptor does nothing for a socket that is closed.
func withDescriptor(socket any, use func(fd int)) {
	if conn, ok := socket.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}

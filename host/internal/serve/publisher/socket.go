package publisher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/bits"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/kvhost/kvhost/host/internal/serve/publisher/zmtp"
	"github.com/kvhost/kvhost/sdk/supervise"
)

const (
	// mostPeers bounds the connections of each socket.
	mostPeers = 256
	// frameLimit bounds what a peer sends: a handshake, a topic or a sequence number.
	frameLimit = 8 << 10
)

var retries = supervise.Backoff{First: 100 * time.Millisecond, Longest: 2 * time.Second}

// socket is the connections of one endpoint.
type socket struct {
	*Publisher
	kind  string
	serve func(*zmtp.Conn) error
}

func (s socket) bind(endpoint, serverAddress string) error {
	network, address := resolve(endpoint, serverAddress)
	if network == "unix" {
		removeAbandoned(address)
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return fmt.Errorf("%w; choose another", err)
	}
	s.logger.Info("listening", "socket", s.kind, "address", listener.Addr())
	s.running.Go(func() {
		<-s.ctx.Done()
		_ = listener.Close()
	})
	s.running.Go(func() { s.accept(listener) })
	return nil
}

// removeAbandoned removes the socket file of a host that was killed.
func removeAbandoned(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

func (s socket) accept(listener net.Listener) {
	places := make(chan struct{}, mostPeers)
	for s.ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			s.failed(listener.Addr(), err)
			s.pause(retries.First)
			continue
		}
		select {
		case places <- struct{}{}:
			s.running.Go(func() {
				s.talk(conn)
				<-places
			})
		default:
			s.failed(conn.RemoteAddr(), fmt.Errorf("there are %d peers already", mostPeers))
			_ = conn.Close()
		}
	}
}

// connect keeps one connection to a subscriber that binds, as llm-d's may.
func (s socket) connect(endpoint string) {
	network, address := resolve(endpoint, "")
	dialer := net.Dialer{Timeout: 10 * time.Second}
	for backoff := retries; s.ctx.Err() == nil; s.pause(backoff.Next()) {
		conn, err := dialer.DialContext(s.ctx, network, address)
		if err != nil {
			s.failed(address, fmt.Errorf("%w; as in vLLM, an endpoint without * is one to connect to", err))
			continue
		}
		backoff.Reset()
		s.talk(conn)
	}
}

func (s socket) talk(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
	opened, err := zmtp.Open(conn, s.kind, frameLimit)
	if err == nil {
		err = s.serve(opened)
	}
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	if err != nil && !hungUp {
		s.failed(conn.RemoteAddr(), err)
	}
}

// failed logs ever fewer failures, since a peer may try again for ever.
func (s socket) failed(peer any, err error) {
	if s.ctx.Err() != nil {
		return
	}
	if n := s.failures.Add(1); bits.OnesCount64(uint64(n)) == 1 {
		s.logger.Warn("a connection failed", "peer", peer, "error", err, "failures", n)
	}
}

func (s socket) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
}

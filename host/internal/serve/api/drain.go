package api

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// handshakeTime is for connections that were being set up when the server stopped taking any.
	handshakeTime = 25 * time.Millisecond
	// nextRequestTime is how long a new or idle connection may be about to bring a request.
	nextRequestTime = time.Second
	drainPoll       = 5 * time.Millisecond
)

// connections lets a server stop without leaving a request unanswered.
//
// [http.Server.Shutdown] cannot: it resets the connections that the kernel has accepted
// for it, and closes those whose request it has yet to read.
type connections struct {
	mu sync.Mutex
	// idleSince is zero for a connection that has a request.
	idleSince map[net.Conn]time.Time
}

// track is the [http.Server.ConnState].
func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state {
	case http.StateActive:
		c.idleSince[conn] = time.Time{}
	case http.StateNew, http.StateIdle:
		c.idleSince[conn] = time.Now()
	default:
		delete(c.idleSince, conn)
	}
}

// quiet reports whether no connection has a request, or is likely to bring one.
func (c *connections) quiet() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn, since := range c.idleSince {
		if since.IsZero() || time.Since(since) < nextRequestTime || hasInput(conn) {
			return false
		}
	}
	return true
}

// stopListening closes a listener once all that the kernel has accepted is the server's.
func stopListening(listener net.Listener) {
	ignoreNewClients(listener)
	time.Sleep(handshakeTime)
	waitFor(time.Second, func() bool { return !hasInput(listener) })
	_ = listener.Close()
}

func waitFor(timeout time.Duration, condition func() bool) (held bool) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for !condition() {
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

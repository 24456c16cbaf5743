package nixl

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/plugins/internal/memory"
	"github.com/kvhost/kvhost/plugins/nixl/internal/agent"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// owner tells peers what this host has and where, and keeps it there while they read.
// It takes no part in a read itself.
type owner struct {
	address       string
	memory        *memory.Tier
	identity      agent.Identity
	leaseDuration time.Duration
	server        *http.Server
	monitor       *supervise.Monitor
	closed        chan struct{}

	mu                         sync.Mutex
	leases                     map[string]lease
	leasedBytes, expiredLeases int64
}

type lease struct {
	values []*memory.Value
	expiry *time.Timer
}

// listen starts an owner. A port that is in use is no reason to refuse: at a reload, the
// process that this one replaces is stopped only after this one has opened.
func listen(o options, trust trust, tier *memory.Tier, identity agent.Identity, logger hclog.Logger) (*owner, error) {
	address := canonical(o.Listen)
	listener, err := net.Listen("tcp", o.Listen)
	if err == nil {
		host, _, _ := splitAddress(o.Listen)
		address = net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	} else if !errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("listen: %w; name an address of this machine, or 0.0.0.0", err)
	}
	w := &owner{
		address: cmp.Or(canonical(o.Advertise), address),
		memory:  tier, identity: identity, leaseDuration: o.Lease, leases: map[string]lease{},
		monitor: supervise.NewMonitor(logger), closed: make(chan struct{}),
	}
	routes := http.NewServeMux()
	route(routes, lookupPath, w.lookup)
	route(routes, leasePath, w.lease)
	route(routes, releasePath, w.release)
	route(routes, deletePath, w.delete)
	w.server = &http.Server{
		Handler: routes, TLSConfig: trust.config.Clone(), HTTP2: &keepAlive, ReadHeaderTimeout: 10 * time.Second,
		// Anyone who can reach the port can fail a handshake. A peer logs its own failures.
		ErrorLog: logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	go w.serve(listener, o.Listen)
	return w, nil
}

// serve first waits for its port, if it has no listener yet.
func (w *owner) serve(listener net.Listener, address string) {
	for listener == nil {
		var err error
		listener, err = net.Listen("tcp", address)
		if err == nil {
			break
		}
		w.monitor.Record("listen", fmt.Errorf("peers cannot read from this host until its port is free; each host needs its own: %w", err))
		select {
		case <-w.closed:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
	w.monitor.Record("listen", nil)
	_ = w.server.ServeTLS(listener, "", "") // It ends when the server is closed.
}

func (w *owner) close() {
	close(w.closed)
	_ = w.server.Close() // It fails only if the listener is closed already.
}

func route[Request, Reply any](routes *http.ServeMux, path string, answer func(Request) Reply) {
	routes.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, largestMessage)).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(request)) // A lease that never arrives expires.
	})
}

func (w *owner) lookup(request keysRequest) lookupReply {
	var reply lookupReply
	for _, result := range lookUp(w.memory, request.chunks()) {
		reply.Hits = append(reply.Hits, result.Outcome == sdk.Hit)
	}
	return reply
}

func (w *owner) lease(request keysRequest) leaseReply {
	chunks := request.chunks()
	reply := leaseReply{ID: rand.Text(), Duration: w.leaseDuration, Owner: w.identity, Values: make([][]agent.Extent, len(chunks))}
	var values []*memory.Value
	var bytes int64
	visit := w.memory.Begin(chunks)
	for i, chunk := range chunks {
		value := w.memory.Pin(visit, chunk)
		if value == nil {
			continue
		}
		values = append(values, value)
		for _, part := range value.Parts() {
			reply.Values[i] = append(reply.Values[i], agent.ExtentOf(part))
			bytes += int64(len(part))
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leasedBytes += bytes
	w.leases[reply.ID] = lease{values, time.AfterFunc(w.leaseDuration, func() { w.end(reply.ID, true) })}
	return reply
}

func (w *owner) release(request releaseRequest) struct{} {
	w.end(request.ID, false)
	return struct{}{}
}

func (w *owner) end(id string, expired bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ended, ok := w.leases[id]
	if !ok {
		return
	}
	delete(w.leases, id)
	ended.expiry.Stop()
	for _, value := range ended.values {
		value.Release()
	}
	if expired {
		w.expiredLeases++
	}
}

func (w *owner) delete(request keysRequest) struct{} {
	for _, chunk := range request.chunks() {
		w.memory.Delete([]sdk.Key{chunk.Key})
	}
	return struct{}{}
}

func (w *owner) stats() []sdk.Stat {
	w.mu.Lock()
	defer w.mu.Unlock()
	return []sdk.Stat{
		{Name: "leases", Value: int64(len(w.leases)), Gauge: true},
		{Name: "leased_bytes", Value: w.leasedBytes},
		{Name: "expired_leases", Value: w.expiredLeases},
	}
}

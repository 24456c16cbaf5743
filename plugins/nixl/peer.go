package nixl

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// peer is another host's connector, across its restarts. Whatever goes wrong with it
// is answered as a miss, and held against its own circuit breaker: an error would open
// the host's, and so shut out the other peers.
type peer struct {
	address string
	// source names the peer in results, so that the host measures each apart.
	source string
	// transport follows no redirect and uses no proxy, so it reaches only address.
	transport *http.Transport
	reader    *reader
	logger    hclog.Logger
	monitor   *supervise.Monitor
	// These leave time to answer before the host gives up.
	lookupTimeout, loadTimeout time.Duration

	// hasLent is set once it has been asked for a lease.
	hasLent  atomic.Bool
	failures atomic.Int64

	mu      sync.Mutex
	breaker supervise.Breaker
}

func newPeer(address string, trust trust, staging *staging, env sdk.Env) *peer {
	const connectTimeout = 5 * time.Second
	logger := env.Logger.With("peer", address)
	return &peer{
		address: address,
		source:  "peer/" + address,
		transport: &http.Transport{
			DialContext:     (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSClientConfig: trust.config.Clone(), TLSHandshakeTimeout: connectTimeout,
			ForceAttemptHTTP2: true, HTTP2: &keepAlive, MaxConnsPerHost: 1,
		},
		reader:        newReader(staging),
		logger:        logger,
		monitor:       supervise.NewMonitor(logger),
		lookupTimeout: env.LookupTimeout * 3 / 4,
		loadTimeout:   env.JobTimeout * 3 / 4,
		breaker: supervise.Breaker{
			Threshold: 3,
			Backoff:   supervise.Backoff{First: 250 * time.Millisecond, Longest: 5 * time.Second},
		},
	}
}

// lookup returns which chunks the peer has, or nil if it did not say.
func (p *peer) lookup(ctx context.Context, chunks []sdk.Chunk) []bool {
	var reply lookupReply
	answered := p.try(ctx, "lookup", p.lookupTimeout, func(ctx context.Context) error {
		if err := p.post(ctx, lookupPath, requestFor(chunks), &reply); err != nil {
			return err
		}
		return checkCount(len(reply.Hits), chunks)
	})
	if !answered {
		return nil
	}
	return reply.Hits
}

// load returns which chunks it has filled, or nil if none can be used.
func (p *peer) load(ctx context.Context, chunks []sdk.Chunk) (filled []bool) {
	p.hasLent.Store(true)
	p.try(ctx, "load", p.loadTimeout, func(ctx context.Context) (err error) {
		filled, err = p.leaseAndRead(ctx, chunks)
		return err
	})
	return filled
}

var (
	errLeaseEnded = errors.New("the lease ended before the read; raise lease on that peer")
	errStuck      = errors.New("a read of its memory does not end; it is frozen, or a firewall drops what goes to UCX's ports")
)

func (p *peer) leaseAndRead(ctx context.Context, chunks []sdk.Chunk) ([]bool, error) {
	// The owner starts its clock later, so the lease lasts at least as long as is reckoned here.
	asked := time.Now()
	var lease leaseReply
	if err := p.post(ctx, leasePath, requestFor(chunks), &lease); err != nil {
		return nil, err
	}
	defer func() { go p.tell(context.Background(), p.loadTimeout, releasePath, releaseRequest{lease.ID}) }()
	if err := checkCount(len(lease.Values), chunks); err != nil {
		return nil, err
	}

	filled := make([]bool, len(chunks))
	var spans []span
	for i, chunk := range chunks {
		parts, fit := spansOf(lease.Values[i], chunk.Value)
		filled[i] = fit
		spans = append(spans, parts...)
	}
	expiry := asked.Add(lease.Duration)
	ctx, cancel := context.WithDeadline(ctx, expiry)
	defer cancel()
	err := p.reader.read(ctx, lease.Owner, spans)
	switch {
	case !time.Now().Before(expiry):
		return nil, errLeaseEnded // The owner may have put other values there.
	case err != nil:
		return nil, err
	}
	return filled, nil
}

func checkCount(answers int, chunks []sdk.Chunk) error {
	if answers != len(chunks) {
		return fmt.Errorf("it gave %d answers for %d keys", answers, len(chunks))
	}
	return nil
}

// delete drops keys at a peer that may be where the host got a bad copy from.
func (p *peer) delete(ctx context.Context, keys []sdk.Key) {
	if !p.hasLent.Load() {
		return
	}
	var request keysRequest
	for _, key := range keys {
		request.Keys = append(request.Keys, key[:]...)
	}
	p.tell(ctx, p.lookupTimeout, deletePath, request)
}

// tell posts a message whose loss does no lasting harm.
func (p *peer) tell(ctx context.Context, timeout time.Duration, path string, request any) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := p.post(ctx, path, request, &struct{}{}); err != nil {
		p.logger.Debug("a message was not delivered", "path", path, "error", err)
	}
}

// try runs a call unless the peer is being left alone, and reports whether it worked.
func (p *peer) try(ctx context.Context, kind string, timeout time.Duration, call func(context.Context) error) bool {
	// The circuit breaker would not notice this: lookups may work, and the host cancels each load before it fails.
	if p.reader.stuck.Load() > 0 {
		p.monitor.Record("load", errStuck)
		return false
	}
	began := time.Now()
	p.mu.Lock()
	allowed := p.breaker.Allow(began)
	p.mu.Unlock()
	if !allowed {
		return false
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := call(limited)
	if ctx.Err() == nil {
		p.monitor.Record(kind, err)
		p.record(began, err)
	}
	return err == nil
}

func (p *peer) record(began time.Time, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if (client.Reply{Err: err}).Verdict() != client.Failed {
		p.breaker.Succeed(began)
		return
	}
	p.failures.Add(1)
	p.breaker.Fail(began, time.Now())
}

func (p *peer) post(ctx context.Context, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	message, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+p.address+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := p.transport.RoundTrip(message)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return errors.New("it does not know the secret; give all peers the same one")
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %s with %s", path, response.Status)
	}
	return json.NewDecoder(io.LimitReader(response.Body, largestMessage)).Decode(reply)
}

func (p *peer) stats() []sdk.Stat {
	return []sdk.Stat{
		{Source: p.source, Name: "failures", Value: p.failures.Load()},
		{Source: p.source, Name: "open_reads", Value: int64(len(p.reader.turns)), Gauge: true},
		{Source: p.source, Name: "abandoned_reads", Value: p.reader.abandoned.Load()},
	}
}

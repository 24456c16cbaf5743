package valkey

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/kvhost/kvhost/sdk"
)

const checkTimeout = 5 * time.Second

// check makes each kind of request that the role will need, on a chunk of its own.
func (s *store) check(ctx context.Context, env sdk.Env) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := s.probe(ctx, env)
	// Another key may be on a node that is up.
	const mostProbes = 16
	_, isCluster := s.client.(*redis.ClusterClient)
	for probes := 1; isCluster && probes < mostProbes && errors.Is(err, sdk.ErrUnavailable) && ctx.Err() == nil; probes++ {
		err = s.probe(ctx, env)
	}
	return err
}

func (s *store) probe(ctx context.Context, env sdk.Env) error {
	var probe sdk.Key
	_, _ = rand.Read(probe[:])

	if env.Role.Loads() {
		if _, err := s.Has(ctx, probe); err != nil {
			return explain("look up a chunk", err)
		}
		if _, err := s.Get(ctx, probe, io.Discard); err != nil {
			return explain("load a chunk", err)
		}
	}
	if !env.Role.Stores() {
		return nil
	}
	// Deleting comes first, so that a probe is never left for want of that.
	if err := s.Remove(ctx, probe); err != nil {
		return explain("delete a chunk", err)
	}
	if err := s.client.Scan(ctx, 0, nameOf(probe), 1).Err(); err != nil {
		return explain("list chunks", classify(err))
	}
	if _, isCluster := s.client.(*redis.ClusterClient); isCluster {
		if err := s.client.ClusterNodes(ctx).Err(); err != nil {
			return explain("list the cluster's nodes", classify(err))
		}
	}
	err := s.Put(ctx, probe, io.NewSectionReader(strings.NewReader("kv"), 0, 2))
	if err != nil && !errors.Is(err, sdk.ErrFull) {
		return explain("store a chunk", err)
	}
	if advice := s.evictionAdvice(ctx); advice != "" {
		env.Logger.Warn(advice)
	}
	return s.Remove(ctx, probe)
}

// evictionAdvice says why the server will not make room for new chunks, if it tells us.
func (s *store) evictionAdvice(ctx context.Context) string {
	info := redis.NewInfoCmd(ctx, "info", "memory")
	_ = s.client.Process(ctx, info)
	switch policy := info.Item("Memory", "maxmemory_policy"); {
	case info.Item("Memory", "maxmemory") == "0":
		return "the server has no maxmemory, so chunks can fill its machine; set that, and maxmemory-policy allkeys-lru"
	case policy == "noeviction":
		return "the server's maxmemory-policy is noeviction, so once it is full nothing is stored; set allkeys-lru"
	case strings.HasPrefix(policy, "volatile-") && s.ttl == 0:
		return "the server evicts only keys that expire, so once it is full nothing is stored; set the option ttl"
	}
	return ""
}

// explain names the option to mend. Any other failure is [sdk.ErrUnavailable]: the host
// then starts without the connector, and tries again.
func explain(action string, err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fmt.Errorf("ca_bundle: the server is not trusted: %w; name a PEM file with its authority", err)
	case errors.Is(err, sdk.ErrDenied):
		return fmt.Errorf("password: cannot %s: %w; check the user, its password and its permissions", action, err)
	case redis.IsReadOnlyError(err):
		return fmt.Errorf("%w: cannot %s: %w; name the primary in url, or set the role to consumer", sdk.ErrUnavailable, action, err)
	}
	return fmt.Errorf("%w: cannot %s: %w; check url, and whether the server needs TLS (rediss://) or a client's certificate", sdk.ErrUnavailable, action, err)
}

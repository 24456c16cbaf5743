package mooncake

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

const (
	smallProbeBytes = 4096
	// A full store evicts in the background, so a value without room is tried again.
	probeTries = 4
	probePause = 250 * time.Millisecond
)

// probeSteps are what sidecar.py's probe tries, in order.
var probeSteps = [...]string{"store", "look up", "load", "remove"}

// A master with a disk keeps a file for each key that it has ever had, so probes reuse theirs.
var ownProbeKey = keyRoot + "probe/" + rand.Text()

// probe tries calls on a test value. lost is set if the master or the sidecar did not
// answer, and problem if a call did not work all the same.
func (c *connection) probe(ctx context.Context, s *sidecar, r request) (problem, lost error) {
	r.Op, r.Write = "probe", c.role.Stores()
	for try := 1; ; try++ {
		codes, err := s.call(ctx, r, longestCall)
		if err != nil {
			return nil, err
		}
		step, code := codes[0], codes[1]
		switch {
		case code.lostMaster():
			return nil, code.err()
		case code.full() && try < probeTries:
			time.Sleep(probePause)
		case code < 0:
			// Without its class: a store that has room for nothing is not just full.
			return fmt.Errorf("cannot %s a test value of %v: %s", probeSteps[step], sdk.Size(r.Size), code.meaning()), nil
		case c.role.Stores() && int(code) < c.settings.Replicas:
			return fmt.Errorf("replicas is %d, but a test value got only %d; add segment holders, or lower it", c.settings.Replicas, code), nil
		default:
			return nil, nil
		}
	}
}

// examine probes with a small value and, until that has once been answered, with the
// longest. Repeating that one could empty the store, since each refusal starts an eviction.
func (c *connection) examine(ctx context.Context, s *sidecar) error {
	problem, lost := c.probe(ctx, s, request{Key: ownProbeKey, Size: smallProbeBytes, Read: true})
	var tooLong error
	tryLongest := problem == nil && lost == nil && !c.triedLongest && c.role.Stores() && c.maxValueBytes > smallProbeBytes
	if tryLongest {
		// All hosts use this key, so it is not read back.
		tooLong, lost = c.probe(ctx, s, request{Key: fmt.Sprint(keyRoot, "probe/", c.maxValueBytes), Size: c.maxValueBytes})
	}
	if lost != nil {
		return lost
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if tryLongest {
		c.triedLongest, c.tooLong = true, tooLong
	}
	if news := cmp.Or(problem, tooLong); news != nil && c.problem == nil {
		c.logger.Warn("Mooncake's master answers, but the store does not work as it should", "cause", news)
		c.lastError, c.lastErrorAt = news, time.Now()
	}
	c.problem = problem
	return nil
}

// noteStored ends a problem with long values once one has been stored.
func (c *connection) noteStored(valueBytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if valueBytes > c.maxValueBytes/2 {
		c.tooLong = nil
	}
}

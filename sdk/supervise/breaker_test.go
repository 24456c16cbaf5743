package supervise_test

import (
	"slices"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk/supervise"
)

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	b := supervise.Backoff{First: 2, Longest: 10}
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next())
	if want := []time.Duration{2, 4, 8, 10, 10, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func newBreaker() *supervise.Breaker {
	return &supervise.Breaker{Threshold: 2, Backoff: supervise.Backoff{First: 10 * time.Second, Longest: time.Minute}}
}

func opensFor(t *testing.T, got time.Duration, seconds int) {
	t.Helper()
	if got != time.Duration(seconds)*time.Second {
		t.Fatalf("the breaker opened for %v, want %ds", got, seconds)
	}
}

func TestOnlyConsecutiveFailuresOpenABreaker(t *testing.T) {
	b := newBreaker()
	opensFor(t, b.Fail(second(0), second(0)), 0)
	if b.Succeed(second(1)) {
		t.Error("a closed breaker was closed again")
	}
	opensFor(t, b.Fail(second(2), second(2)), 0)
	opensFor(t, b.Fail(second(3), second(3)), 10)
	if !b.IsOpen(second(12)) || b.IsOpen(second(13)) {
		t.Error("it is not open until exactly second 13")
	}
}

func TestAHalfOpenBreakerLetsOneProbeDecide(t *testing.T) {
	b := newBreaker()
	opensFor(t, b.Trip(second(0), second(0)), 10)
	allowed := []bool{b.Allow(second(9)), b.Allow(second(10)), b.Allow(second(11)), b.Allow(second(20))}
	if want := []bool{false, true, false, true}; !slices.Equal(allowed, want) {
		t.Fatalf("allowed %v, want %v", allowed, want)
	}
	opensFor(t, b.Fail(second(20), second(21)), 20)
	if !b.Allow(second(41)) || !b.Succeed(second(41)) || !b.Allow(second(42)) || !b.Allow(second(42)) {
		t.Fatal("a good probe did not close it")
	}
	opensFor(t, b.Trip(second(50), second(50)), 10)
}

func TestABreakerIgnoresCallsFromBeforeItOpened(t *testing.T) {
	b := newBreaker()
	opensFor(t, b.Trip(second(5), second(5)), 10)
	opensFor(t, b.Fail(second(6), second(6)), 0)
	opensFor(t, b.Fail(second(4), second(30)), 0)
	if b.Succeed(second(4)) || !b.IsOpen(second(6)) {
		t.Error("an old success closed it")
	}
}

func TestACostlyFailureOpensABreakerForLonger(t *testing.T) {
	b := newBreaker()
	b.CostFactor = 4
	opensFor(t, b.Trip(second(0), second(6)), 24)
	opensFor(t, b.Fail(second(30), second(30)), 48)
	opensFor(t, b.Fail(second(100), second(200)), 60)
}

func TestProbesThatHangGrowRare(t *testing.T) {
	b := newBreaker()
	opensFor(t, b.Trip(second(0), second(0)), 10)
	var probes []int
	for s := range 200 {
		if b.Allow(second(s)) {
			probes = append(probes, s)
		}
	}
	if want := []int{10, 20, 40, 80, 140}; !slices.Equal(probes, want) {
		t.Errorf("probes at %v, want %v", probes, want)
	}
}

package source

import (
	"testing"
	"time"
)

const (
	ms         = time.Millisecond
	jobTimeout = 9 * time.Second
)

// timeline runs jobs on one source.
type timeline struct {
	Source
	now time.Time
}

// together runs some jobs of 1,000 bytes at once, which all end after a time.
func (l *timeline) together(jobs int, took time.Duration) {
	flights := make([]Flight, jobs)
	for i := range flights {
		flights[i] = l.Send(l.now, 1000)
	}
	l.now = l.now.Add(took)
	for i := range flights {
		flights[i].Deliver(l.now, jobTimeout, 1000)
	}
}

func TestJobsThatShareALinkMeasureTheLink(t *testing.T) {
	var l timeline
	l.together(1, 10*ms)
	l.together(8, 80*ms)
	if got := l.TransferTime(8000).Round(ms); got != 80*ms || !l.Saturated() {
		t.Errorf("8,000 bytes take %v; saturated: %v", got, l.Saturated())
	}
}

func TestAJobThatIsAllLatencyDoesNotLowerTheBandwidth(t *testing.T) {
	var l timeline
	l.together(8, 10*ms)
	l.together(1, 10*ms)
	if got := l.TransferTime(8000).Round(ms); got != 10*ms || l.LoadTime(1) != 10*ms || l.Saturated() {
		t.Errorf("8,000 bytes take %v and one %v; saturated: %v", got, l.LoadTime(1), l.Saturated())
	}
}

func TestASilentSourceIsExpectedToStaySilent(t *testing.T) {
	var l timeline
	l.together(1, 10*ms)
	hung := l.Send(l.now, 1000)
	l.now = l.now.Add(time.Second)
	if _, earliest := l.Outlook(l.now, 0, true); earliest != 990*ms {
		t.Errorf("something is expected in %v", earliest)
	}
	if _, due := l.ProbeBytes(l.now, jobTimeout, 1<<20); due {
		t.Error("a probe is due while it has a job")
	}
	hung.Cancel(l.now)
	if e := l.Estimate("", l.now); e.Latency != time.Second || e.BacklogBytes != 0 {
		t.Errorf("after the job was cancelled: %+v", e)
	}
}

func TestATimeoutHalvesTheJobsAndQuickOnesEarnThemBack(t *testing.T) {
	var l timeline
	var flights []Flight
	for range 8 {
		flights = append(flights, l.Send(l.now, 1000))
	}
	l.TimedOut(l.now)
	for i := range flights {
		if full := l.IsFull(); full != (i <= 4) {
			t.Errorf("with %d jobs it is full: %v", 8-i, full)
		}
		flights[i].End()
	}
	l.together(4, jobTimeout/2)
	if l.mostJobs != 4 || l.Silent() {
		t.Errorf("after slow jobs it may have %d; silent: %v", l.mostJobs, l.Silent())
	}
	if l.together(4, ms); l.mostJobs != 5 {
		t.Errorf("after quick jobs it may have %d", l.mostJobs)
	}
}

func TestASourceNearBreakEvenKeepsItsVerdict(t *testing.T) {
	var s Source
	for _, c := range []struct {
		loading time.Duration
		paysOff bool
	}{{110 * ms, true}, {200 * ms, false}, {90 * ms, false}, {90 * ms, false}, {10 * ms, true}} {
		if s.Compare(c.loading, 100*ms); s.Estimate("", time.Time{}).PaysOff != c.paysOff {
			t.Errorf("after a load of %v, it pays off: %v", c.loading, !c.paysOff)
		}
	}
}

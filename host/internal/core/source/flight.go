package source

import (
	"math"
	"time"
)

// Flight is one job's stay at its source. The zero value has none, and ending it does nothing.
type Flight struct {
	Source *Source
	bytes  int
	sentAt time.Time
	// deliveredBefore is the source's total when the job was sent.
	deliveredBefore int
	first           bool
	ended           bool
}

// Send gives the source a job.
func (s *Source) Send(now time.Time, bytes int) Flight {
	f := Flight{Source: s, bytes: bytes, sentAt: now, deliveredBefore: s.delivered, first: s.openJobs == 0}
	if f.first {
		s.progress = now
	}
	s.openJobs++
	s.openBytes += bytes
	return f
}

// OpenBytes returns the job's bytes until it has ended, and then 0.
func (f *Flight) OpenBytes() int {
	if f.ended {
		return 0
	}
	return f.bytes
}

// End takes the job off its source, and reports whether it was still on it. By itself that
// says nothing about speed.
func (f *Flight) End() bool {
	if f.Source == nil || f.ended {
		return false
	}
	f.ended = true
	f.Source.openJobs--
	f.Source.openBytes -= f.bytes
	return true
}

// took is never 0, although a virtual clock may not have moved.
func (f *Flight) took(now time.Time) time.Duration { return max(now.Sub(f.sentAt), time.Microsecond) }

// Deliver ends a job that did its work. If its source was full, that may have one more job,
// provided that twice as many would still end well in time. Slower jobs earn one now and
// then, since only a try shows whether they share a link.
func (f *Flight) Deliver(now time.Time, jobTimeout time.Duration, bytes int) {
	s := f.Source
	quick := f.took(now) < jobTimeout/quickShare
	dueForATry := now.Sub(s.mostJobsSince) >= retryTimeouts*jobTimeout
	if s.IsFull() && (quick || dueForATry) {
		s.mostJobs++
		s.mostJobsSince = now
	}
	s.silent = false
	if f.End() && bytes > 0 {
		f.measure(now, bytes)
	}
}

func (f *Flight) measure(now time.Time, bytes int) {
	s := f.Source
	s.delivered += bytes
	s.progress = now
	took := f.took(now)
	rate := float64(s.delivered-f.deliveredBefore) / took.Seconds()
	switch {
	case s.bandwidth == 0:
		s.bandwidth = rate
		s.latency = took
	case rate > s.bandwidth:
		s.saturated = s.saturated && rate < linkBound*s.bandwidth
		s.bandwidth = rate
	case took > linkBound*s.latency:
		s.saturated = true
		s.bandwidth = math.Sqrt(s.bandwidth * rate)
	}
	if took < s.latency {
		s.latency = took
	} else if f.first {
		s.latency = (s.latency + took) / 2
	}
}

// Cancel ends a job that nobody waits for any more.
func (f *Flight) Cancel(now time.Time) {
	if !f.End() {
		return
	}
	s := f.Source
	took := f.took(now)
	if s.delivered == f.deliveredBefore && f.first {
		s.latency = max(s.latency, took)
	}
	most := float64(s.delivered-f.deliveredBefore+s.openBytes+f.bytes) / took.Seconds()
	if most < s.bandwidth {
		s.bandwidth = math.Sqrt(s.bandwidth * most)
	}
}

package trace

import (
	"strings"
	"time"
)

// Unix times are told by their size: from the year 2001 to 2099, in whichever unit.
const firstUnixTime, lastUnixTime = 1e9, 4.1e9

var (
	unixUnits   = []time.Duration{time.Second, time.Millisecond, time.Microsecond, time.Nanosecond}
	dateLayouts = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05"}
)

// moment is the one rule for times, in every format: a date, a Unix time in any unit,
// or else a number of the format's own unit since the trace began.
func (r *reader) moment(o object, key string, unit time.Duration) time.Duration {
	if !o.has(key) {
		return 0
	}
	number, isNumber := parseNumber(o.values[key], 0, lastUnixTime*float64(time.Second))
	if !isNumber {
		text := strings.Replace(strings.ToUpper(strings.TrimSpace(o.text(key))), " ", "T", 1)
		for _, layout := range dateLayouts {
			if date, err := time.Parse(layout, text); err == nil {
				return min(max(date.Sub(time.Unix(0, 0)), 0), maxTime)
			}
		}
		o.fail(key, "%s is not a time; write a number, or a date like 2025-01-31T12:00:00Z", excerpt(o.values[key]))
		return 0
	}
	for _, unixUnit := range unixUnits {
		seconds := number * unixUnit.Seconds()
		switch {
		case seconds < firstUnixTime || seconds > lastUnixTime:
		case unixUnit == time.Second && r.countsFromStart:
			// A trace that counts milliseconds reaches the size of Unix seconds on its twelfth day.
			r.assume("times that look like Unix seconds count from the trace's start, as an earlier one does")
		default:
			return inUnit(number, unixUnit)
		}
	}
	r.countsFromStart = true
	return o.duration(key, unit)
}

// arrive moves the clock to a value's time, if it has one, and returns the clock.
func (r *reader) arrive(at time.Duration, timed bool) time.Duration {
	switch {
	case timed:
		if r.timed && at < r.clock && !r.options.IgnoresTimes {
			r.unordered = true
		}
		r.clock = at
		r.timed = true
	case r.timed:
		r.assume("a request without a time arrives with the one before it")
	default:
		r.assume("the trace has no times, so one request or conversation begins each second; --concurrency overrides that")
		r.clock = time.Duration(r.count-1) * time.Second
	}
	return r.clock
}

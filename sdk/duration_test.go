package sdk

import (
	"testing"
	"time"
)

const day = 24 * time.Hour

var goodDurations = map[string]time.Duration{
	"0":         0,
	"100us":     100 * time.Microsecond,
	"1.5s":      1500 * time.Millisecond,
	"7d":        7 * day,
	"1.5 D":     36 * time.Hour,
	".3d":       3 * day / 10,
	"2w":        14 * day,
	"1w2d3h4ms": 9*day + 3*time.Hour + 4*time.Millisecond,
	"12h1d":     36 * time.Hour,
	"106751d":   106751 * day,
}

var badDurations = []string{"", "7", "d", ".d", "1.2.3d", "7days", "1dw", "1e3d", "-1d", "1y", "106752d"}

func TestParseDuration(t *testing.T) {
	for text, want := range goodDurations {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v, want %v", text, got, err, want)
		}
	}
	for _, text := range badDurations {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q was taken as %v", text, got)
		}
	}
}

func FuzzGosDurationsKeepTheirMeaning(f *testing.F) {
	for text := range goodDurations {
		f.Add(text)
	}
	for _, text := range badDurations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseDuration(text)
		if got < 0 {
			t.Fatalf("%q is %v", text, got)
		}
		if want, refused := time.ParseDuration(text); refused == nil && want >= 0 && (got != want || err != nil) {
			t.Fatalf("%q: got %v, %v, want %v", text, got, err, want)
		}
	})
}

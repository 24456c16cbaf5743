package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/bench"
	"github.com/kvhost/kvhost/sdk"
)

// Speeds are those of the engine, and of the link to the cache.
type Speeds struct {
	// PrefillRate is in tokens a second. If it is 0, a recording or replay.token_micros may give it.
	PrefillRate float64
	// Bandwidth is in bytes a second. If it is 0, Bench gives it, or it has no limit.
	Bandwidth float64
	// Latency, if it is 0, is given by Bench.
	Latency time.Duration
	Bench   []bench.Row
}

func (s Speeds) given() bool {
	return s.PrefillRate > 0 || s.Bandwidth > 0 || s.Latency > 0 || s.Bench != nil
}

// measured fills in the link from the row of Bench whose chunks are most like ours.
func (s Speeds) measured(chunkBytes int) Speeds {
	if s.Bench == nil {
		return s
	}
	distance := func(row bench.Row) float64 { return math.Abs(math.Log(float64(row.ChunkBytes) / float64(chunkBytes))) }
	row := slices.MinFunc(s.Bench, func(a, b bench.Row) int { return cmp.Compare(distance(a), distance(b)) })
	// The time of a lone load includes that of its bytes.
	seconds := max(row.LoadLatency-float64(row.ChunkBytes)/row.LoadRate, row.LookupP50)
	s.Latency = cmp.Or(s.Latency, time.Duration(seconds*float64(time.Second)))
	s.Bandwidth = cmp.Or(s.Bandwidth, row.LoadRate)
	return s
}

// ReadBench returns the rows of a file from `bench --json` in which anything was loaded.
func ReadBench(path string) ([]bench.Row, error) {
	const mostBytes = 1 << 20
	text, err := config.ReadTextFile(path, mostBytes)
	if err != nil {
		return nil, err
	}
	var report bench.Report
	if err := json.Unmarshal(text, &report); err != nil {
		return nil, fmt.Errorf("%s: is not the output of bench --json: %w", path, err)
	}
	rows := slices.DeleteFunc(report.Rows, func(row bench.Row) bool { return row.LoadRate < leastBandwidth || row.ChunkBytes <= 0 })
	if len(rows) == 0 {
		return nil, errors.New(path + ": has no load_bytes_per_second; give the output of bench --json, from a connector that loads")
	}
	return rows, nil
}

const leastBandwidth = 1000

// bitRate takes a small b after a capital for bits, as networks do.
var bitRate = regexp.MustCompile(`^([0-9.]+) *(?:([kKmMgGtT])(?:[bB]its?|bps)|([KMGT])b)$`)

// ParseBandwidth reads a size a second, such as 2GB or 2GB/s, or bits, such as 10Gbit/s.
func ParseBandwidth(text string) (bytes float64, err error) {
	rate := strings.TrimSuffix(strings.TrimSpace(text), "/s")
	if match := bitRate.FindStringSubmatch(rate); match != nil {
		var number float64
		number, err = strconv.ParseFloat(match[1], 64)
		thousands := 1 + strings.Index("kmgt", strings.ToLower(match[2]+match[3]))
		bytes = number * math.Pow(1000, float64(thousands)) / 8
	} else {
		var size sdk.Size
		err = size.UnmarshalText([]byte(rate))
		bytes = float64(size)
	}
	if err != nil || bytes < leastBandwidth {
		return 0, fmt.Errorf("%q is not a bandwidth of 1kB a second or more; write it like 1.25GB or 10Gbit", text)
	}
	return bytes, nil
}

package replay

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"math"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
)

// tally sums up a replay's requests as they end.
type tally struct {
	options            Options
	outputs            outputDigest
	firstTokens, steps latencies
	failures           int
	lastProgress       time.Time
}

func newTally(o Options) *tally { return &tally{options: o, outputs: newOutputDigest()} }

func (t *tally) ended(a *arrival, output []kv.Token, err error, counts scheduler.Counts) {
	const failuresLogged, progressInterval = 5, 100 * time.Millisecond
	t.outputs.add(a.index, output)
	if err != nil && t.failures < failuresLogged {
		t.failures++
		t.options.Logger.Warn("a request failed", "line", a.line, "error", err)
	}
	if t.options.Progress != nil && time.Since(t.lastProgress) >= progressInterval {
		t.lastProgress = time.Now()
		t.options.Progress(Progress{
			Requests: int(counts.Requests), Finished: int(counts.Finished + counts.Failed + counts.Aborted),
			PromptTokens: counts.PromptTokens, HitTokens: counts.LocalHitTokens + counts.ExternalHitTokens,
		})
	}
}

// outputDigest hashes every request's output in trace order, whatever the order in
// which they end.
type outputDigest struct {
	all   hash.Hash
	next  int
	early map[int][sha256.Size]byte
}

func newOutputDigest() outputDigest {
	return outputDigest{all: sha256.New(), early: map[int][sha256.Size]byte{}}
}

func (d *outputDigest) add(index int, tokens []kv.Token) {
	var output []byte
	for _, token := range tokens {
		output = binary.LittleEndian.AppendUint32(output, token)
	}
	d.early[index] = sha256.Sum256(output)
	for digest, ok := d.early[d.next]; ok; digest, ok = d.early[d.next] {
		d.all.Write(digest[:])
		delete(d.early, d.next)
		d.next++
	}
}

func (d *outputDigest) String() string { return hex.EncodeToString(d.all.Sum(nil)) }

// latencies is a histogram whose buckets are 1% apart, so that its size does not
// grow with the trace.
type latencies struct {
	buckets []int
	count   int
	total   float64
}

const bucketRatio = 1.01

func (l *latencies) add(latency time.Duration) {
	bucket := int(math.Round(math.Log(max(float64(latency.Nanoseconds()), 1)) / math.Log(bucketRatio)))
	for len(l.buckets) <= bucket {
		l.buckets = append(l.buckets, 0)
	}
	l.buckets[bucket]++
	l.count++
	l.total += latency.Seconds()
}

func (l *latencies) summary() Latency {
	if l.count == 0 {
		return Latency{}
	}
	quantile := func(q float64) float64 {
		bucket := 0
		for left := int(math.Ceil(q*float64(l.count))) - l.buckets[0]; left > 0; left -= l.buckets[bucket] {
			bucket++
		}
		return math.Round(math.Pow(bucketRatio, float64(bucket))) / 1e9
	}
	return Latency{Mean: math.Round(l.total/float64(l.count)*1e9) / 1e9, P50: quantile(0.5), P99: quantile(0.99)}
}

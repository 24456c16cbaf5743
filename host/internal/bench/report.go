package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// Report is the result of a run. Its JSON form is what `bench --json` prints.
type Report struct {
	Connector  string `json:"connector"`
	Namespace  string `json:"namespace"`
	Rounds     int    `json:"rounds"`
	Jobs       int    `json:"jobs"`
	LookupKeys int    `json:"lookup_keys"`
	Rows       []Row  `json:"sizes"`
}

// Row holds the figures for one size of chunk. Each rate is the median over the
// rounds, and counts only the KV bytes that were stored, or loaded and verified.
type Row struct {
	ChunkBytes int64   `json:"chunk_bytes"`
	Chunks     int     `json:"chunks"`
	CopyRate   float64 `json:"copy_bytes_per_second"`
	StoreRate  float64 `json:"store_bytes_per_second"`
	LoadRate   float64 `json:"load_bytes_per_second"`
	// The spreads are the distance from the slowest round to the fastest, as a share of the median.
	StoreSpread float64 `json:"store_spread"`
	LoadSpread  float64 `json:"load_spread"`
	LookupP50   float64 `json:"lookup_p50_seconds"`
	LookupP99   float64 `json:"lookup_p99_seconds"`
	// LoadLatency is the median time of loading one chunk by itself.
	LoadLatency float64 `json:"load_latency_seconds"`
	// The shares of the chunks that the connector took, and that it gave back.
	StoredShare float64 `json:"stored_share"`
	LoadedShare float64 `json:"loaded_share"`
}

func summarize(size sdk.Size, chunks int, rounds []round) Row {
	var copies, stores, loads []float64
	var lookups, singleLoads []time.Duration
	var stored, loaded int
	rate := func(chunks int, took time.Duration) float64 {
		return float64(chunks) * float64(size) / max(took, 1).Seconds()
	}
	for _, r := range rounds {
		copies = append(copies, rate(chunks, r.copy))
		stores = append(stores, rate(r.stored, r.store))
		loads = append(loads, rate(r.loaded, r.load))
		lookups = append(lookups, r.lookups...)
		singleLoads = append(singleLoads, r.singleLoads...)
		stored += r.stored
		loaded += r.loaded
	}
	offered := float64(chunks * len(rounds))
	return Row{
		ChunkBytes: int64(size), Chunks: chunks,
		CopyRate: percentile(copies, 50), StoreRate: percentile(stores, 50), LoadRate: percentile(loads, 50),
		StoreSpread: spread(stores), LoadSpread: spread(loads),
		LookupP50: percentile(lookups, 50).Seconds(), LookupP99: percentile(lookups, 99).Seconds(),
		LoadLatency: percentile(singleLoads, 50).Seconds(),
		StoredShare: float64(stored) / offered, LoadedShare: float64(loaded) / offered,
	}
}

func spread(rates []float64) float64 {
	if median := percentile(rates, 50); median > 0 {
		return (slices.Max(rates) - slices.Min(rates)) / median
	}
	return 0
}

// percentile goes by nearest rank, and sorts values.
func percentile[T cmp.Ordered](values []T, percent int) T {
	slices.Sort(values)
	return values[(len(values)*percent+99)/100-1]
}

// WriteText prints the report as a table.
func (r Report) WriteText(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Connector %s: %d jobs at once, median of %d rounds, lookups of %d keys\n\n", r.Connector, r.Jobs, r.Rounds, r.LookupKeys)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "Chunk\tCopy GB/s\tStore GB/s\tspread\tof copy\tLoad GB/s\tspread\tof copy\tLookup p50\tp99\tOne load\t")
	var notes []string
	for _, row := range r.Rows {
		size := sdk.Size(row.ChunkBytes)
		fmt.Fprintf(table, "%v\t%.2f\t%s\t%s\t%.3f ms\t%.3f ms\t%.3f ms\t\n", size, row.CopyRate/1e9,
			rateCells(row.StoreRate, row.StoreSpread, row.CopyRate), rateCells(row.LoadRate, row.LoadSpread, row.CopyRate),
			row.LookupP50*1e3, row.LookupP99*1e3, row.LoadLatency*1e3)
		if row.LoadedShare < 1 {
			notes = append(notes, fmt.Sprintf("Of the %v chunks it took %d%% and gave back %d%%.",
				size, int(100*row.StoredShare), int(100*row.LoadedShare)))
		}
	}
	_ = table.Flush() // A Builder takes everything.
	if len(notes) > 0 {
		fmt.Fprintf(&text, "\n%s\nThe rates count only those. If it lacks the room, lower --working-set.\n", strings.Join(notes, "\n"))
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func rateCells(rate, spread, copyRate float64) string {
	if rate == 0 {
		return "-\t-\t-"
	}
	return fmt.Sprintf("%.3f\t%.0f%%\t%.1f%%", rate/1e9, 100*spread, 100*rate/copyRate)
}

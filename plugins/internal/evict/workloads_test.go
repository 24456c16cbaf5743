package evict

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

// A workload is a list of prompts, each a list of chunk numbers.
type workload struct {
	prompts [][]uint64
	size    float64 // of all prompts, in chunks; a trace's end in part of one
	last    uint64
}

func (w *workload) fresh(n int) []uint64 {
	ids := make([]uint64, n)
	for i := range ids {
		w.last++
		ids[i] = w.last
	}
	return ids
}

func (w *workload) request(parts ...[]uint64) {
	prompt := slices.Concat(parts...)
	w.prompts = append(w.prompts, prompt)
	w.size += float64(len(prompt))
}

func (w *workload) documents(random *rand.Rand, n int) [][]uint64 {
	documents := make([][]uint64, n)
	for i := range documents {
		documents[i] = w.fresh(4 + random.IntN(25))
	}
	return documents
}

func chainOf(ids []uint64) []sdk.Chunk {
	chain := make([]sdk.Chunk, len(ids))
	for i, id := range ids {
		binary.LittleEndian.PutUint64(chain[i].Key[:], id)
		chain[i].Position = sdk.Chunks(i)
	}
	return chain
}

// hits plays one request at a time, and returns the percentage of the prompts
// that was found before their first miss.
func (w *workload) hits(policy string, capacity int) float64 {
	order, hits := New(policy), 0
	for _, prompt := range w.prompts {
		chain := chainOf(prompt)
		v := order.Begin(chain)
		var missed []sdk.Chunk
		for _, chunk := range chain {
			if order.nodes[chunk.Key] == nil {
				missed = append(missed, chunk)
			} else if missed == nil {
				hits++
			}
		}
		for _, chunk := range missed {
			if order.Use(v, chunk); len(order.nodes) > capacity {
				order.Evict()
			}
		}
	}
	return 100 * float64(hits) / w.size
}

const generatedRequests = 6000

// popular draws from n items, the first ones far more often.
func popular(random *rand.Rand, n int) int { return int(math.Pow(float64(n+1), random.Float64())) - 1 }

var generators = []struct {
	name     string
	generate func(w *workload, random *rand.Rand)
}{
	{"loop", func(w *workload, random *rand.Rand) {
		documents := w.documents(random, 300)
		for i := range generatedRequests {
			w.request(documents[i%len(documents)])
		}
	}},
	{"uniform", func(w *workload, random *rand.Rand) {
		documents := w.documents(random, 600)
		for range generatedRequests {
			w.request(documents[random.IntN(len(documents))], w.fresh(1))
		}
	}},
	{"zipf", func(w *workload, random *rand.Rand) {
		documents := w.documents(random, 4000)
		for range generatedRequests {
			w.request(documents[popular(random, len(documents))], w.fresh(random.IntN(4)))
		}
	}},
	{"scans", func(w *workload, random *rand.Rand) {
		documents := w.documents(random, 100)
		for i := range generatedRequests {
			if i%600 < 400 {
				w.request(documents[random.IntN(len(documents))])
			} else {
				w.request(w.fresh(4 + random.IntN(25)))
			}
		}
	}},
	{"shifting", func(w *workload, random *rand.Rand) {
		var documents [][]uint64
		for i := range generatedRequests {
			if i%1000 == 0 {
				documents = w.documents(random, 500)
			}
			w.request(documents[popular(random, len(documents))], w.fresh(random.IntN(4)))
		}
	}},
	{"drifting", func(w *workload, random *rand.Rand) {
		documents := w.documents(random, generatedRequests)
		for i := range generatedRequests {
			w.request(documents[i/4+int(40*random.ExpFloat64())])
		}
	}},
	{"chat", func(w *workload, random *rand.Rand) { w.chats(random, generatedRequests, 150, 0.6) }},
	{"agents", func(w *workload, random *rand.Rand) { w.chats(random, generatedRequests, 25, 0.95) }},
	{"changing", func(w *workload, random *rand.Rand) {
		w.chats(random, generatedRequests/3, 400, 0.5)
		w.chats(random, generatedRequests/3, 20, 0.9)
		documents := w.documents(random, 150)
		for range generatedRequests / 3 {
			w.request(documents[random.IntN(len(documents))], w.fresh(2))
		}
	}},
}

// chats adds conversations that go on with the given chance, after a pause of
// about that many requests.
func (w *workload) chats(random *rand.Rand, requests int, pause, goOn float64) {
	systems := [][]uint64{w.fresh(1), w.fresh(3), w.fresh(6)}
	due := map[int][]uint64{}
	for i := range requests {
		before, added := due[i], 1+random.IntN(3)
		if before == nil {
			before, added = systems[random.IntN(len(systems))], 1+popular(random, 40)
		}
		w.request(before, w.fresh(added))
		if random.Float64() < goOn {
			next := i + 1 + int(pause*math.Exp(0.8*random.NormFloat64()))
			for due[next] != nil {
				next++
			}
			due[next] = w.prompts[len(w.prompts)-1]
		}
	}
}

func readTrace(t testing.TB, name string) *workload {
	file, err := os.Open("../../../../shared/traces/mooncake-" + name + ".jsonl")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("the Mooncake traces are not in ../shared/traces")
	} else if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	const chunkTokens = 512
	w := &workload{}
	for decoder := json.NewDecoder(file); decoder.More(); {
		var line struct {
			Tokens int      `json:"input_length"`
			IDs    []uint64 `json:"hash_ids"`
		}
		if err := decoder.Decode(&line); err != nil {
			t.Fatal(err)
		}
		w.prompts = append(w.prompts, line.IDs[:line.Tokens/chunkTokens])
		w.size += float64(line.Tokens) / chunkTokens
	}
	return w
}

// Command nixlload times loads from one nixl connector by another, and prints JSON.
//
//	nixlload CONNECTOR LIBRARY WORKING_SET ROUNDS CHUNK_BYTES
//
// `kvhost bench` has one connector and names no peer, so it would time only memory. As
// there, four jobs are in flight, and each chunk is copied out of the window and verified.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const (
	jobs     = 4
	jobBytes = 8 << 20
)

// rig is a connector with a window for its jobs, and the memory that stands for block pools.
type rig struct {
	*client.Process
	window, blocks []byte
	keys           []sdk.Key
	// size is that of a chunk's KV, and slot that of its place in the window.
	size, slot, jobChunks int
}

func main() {
	var workingSet, rounds, size int
	if _, err := fmt.Sscan(strings.Join(os.Args[min(3, len(os.Args)):], " "), &workingSet, &rounds, &size); err != nil {
		log.Fatal("usage: nixlload CONNECTOR LIBRARY WORKING_SET ROUNDS CHUNK_BYTES")
	}
	keys := make([]sdk.Key, workingSet/size)
	for i := range keys {
		_, _ = rand.Read(keys[i][:]) // It never fails.
	}
	options := map[string]any{"library": os.Args[2], "secret": rand.Text(), "listen": "127.0.0.1:0", "memory": 2 * workingSet}
	owner := start(sdk.Spec{Role: sdk.Producer, Options: options}, keys, size)
	_, _ = rand.Read(owner.blocks)
	owner.each("", owner.store)

	peer := owner.Traits().PeerAddress
	options["peers"] = []string{peer}
	reader := start(sdk.Spec{Role: sdk.Consumer, Options: options}, keys, size)
	var rates []float64
	for range 1 + rounds {
		began := time.Now()
		reader.each(peer, reader.load)
		rates = append(rates, float64(len(reader.blocks))/time.Since(began).Seconds())
	}
	check(errors.Join(reader.Stop(), owner.Stop()))
	// The first round warms up.
	check(json.NewEncoder(os.Stdout).Encode(map[string]float64{"load": slices.Sorted(slices.Values(rates[1:]))[rounds/2]}))
}

func start(spec sdk.Spec, keys []sdk.Key, size int) *rig {
	r := &rig{keys: keys, blocks: make([]byte, len(keys)*size), size: size, jobChunks: max(jobBytes/size, 1)}
	r.slot, _ = client.SlotFor(size)
	window, err := client.NewWindow(jobs * r.jobChunks * r.slot)
	check(err)
	r.window = window.Bytes()
	spec.Path = sdk.Path(os.Args[1])
	r.Process, err = client.Start(context.Background(), spec, sdk.Env{Window: r.window, WindowPath: window.Path(), MaxValueBytes: r.slot})
	check(err)
	return r
}

// each runs jobs that together cover every chunk.
func (r *rig) each(peer string, run func([]sdk.Chunk) error) {
	var workers errgroup.Group
	for worker := range jobs {
		workers.Go(func() error {
			for first := worker * r.jobChunks; first < len(r.keys); first += jobs * r.jobChunks {
				var chunks []sdk.Chunk
				for i, key := range r.keys[first:min(first+r.jobChunks, len(r.keys))] {
					slot := r.window[(worker*r.jobChunks+i)*r.slot:][:r.slot]
					chunks = append(chunks, sdk.Chunk{Key: key, Position: sdk.Chunks(first + i), Peer: peer, Value: slot})
				}
				if err := run(chunks); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(workers.Wait())
}

func (r *rig) block(chunk sdk.Chunk) []byte { return r.blocks[int(chunk.Position)*r.size:][:r.size] }

func (r *rig) store(chunks []sdk.Chunk) error {
	for _, chunk := range chunks {
		client.Gather(chunk.Key, chunk.Value, r.block(chunk))
	}
	_, err := r.Store(context.Background(), chunks)
	return err
}

func (r *rig) load(chunks []sdk.Chunk) error {
	if _, err := r.Load(context.Background(), chunks); err != nil {
		return err
	}
	for _, chunk := range chunks {
		if !client.Scatter(chunk.Key, chunk.Value, r.block(chunk)) {
			return fmt.Errorf("chunk %d did not come back", chunk.Position)
		}
		client.Spoil(chunk.Value)
	}
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

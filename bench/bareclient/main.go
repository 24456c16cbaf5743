// Command bareclient times a store's client library alone, and prints JSON.
//
//	bareclient s3|valkey PORT WORKING_SET ROUNDS CHUNK_BYTES
//
// It moves values straight between its memory and a server on loopback, with no seal
// and no copy, making as many requests at once as the connector does.
package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

type request func(name string, value []byte) error

type client struct {
	parallel         int
	put, get, remove request
}

var clients = map[string]func(address string) client{"s3": s3Client, "valkey": valkeyClient}

func main() {
	var kind string
	var port, workingSet, rounds, size int
	if _, err := fmt.Sscan(strings.Join(os.Args[1:], " "), &kind, &port, &workingSet, &rounds, &size); err != nil || clients[kind] == nil {
		log.Fatal("usage: bareclient s3|valkey PORT WORKING_SET ROUNDS CHUNK_BYTES")
	}
	c := clients[kind](fmt.Sprint("127.0.0.1:", port))
	source := make([]byte, workingSet/size*size)
	target := make([]byte, len(source))
	_, _ = rand.Read(source)

	var stores, loads []float64
	for range 1 + rounds {
		folder := "bare/" + rand.Text()
		stores = append(stores, c.rate(folder, source, size, c.put))
		loads = append(loads, c.rate(folder, target, size, c.get))
		c.rate(folder, source, size, c.remove)
	}
	if !bytes.Equal(source, target) {
		log.Fatal("the values came back changed")
	}
	// The first round warms up.
	if err := json.NewEncoder(os.Stdout).Encode(map[string]float64{"store": median(stores[1:]), "load": median(loads[1:])}); err != nil {
		log.Fatal(err)
	}
}

// rate makes a request for each chunk of memory, and returns bytes a second.
func (c client) rate(folder string, memory []byte, size int, do request) float64 {
	var requests errgroup.Group
	requests.SetLimit(c.parallel)
	began := time.Now()
	for offset := 0; offset < len(memory); offset += size {
		requests.Go(func() error { return do(fmt.Sprintf("%s/%064x", folder, offset), memory[offset:][:size]) })
	}
	if err := requests.Wait(); err != nil {
		log.Fatal(err)
	}
	return float64(len(memory)) / time.Since(began).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// Command s3peer times the S3 client alone against local-store.sh, and prints JSON.
//
//	s3peer PORT WORKING_SET ROUNDS CHUNK_BYTES
//
// It moves objects straight between its memory and the server, with no seal and no
// copy, using the connector's settings and as many requests at once.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/errgroup"
)

const (
	bucket   = "cache"
	parallel = 64
)

func main() {
	var port, workingSet, rounds, size int
	if _, err := fmt.Sscan(strings.Join(os.Args[1:], " "), &port, &workingSet, &rounds, &size); err != nil {
		log.Fatal("usage: s3peer PORT WORKING_SET ROUNDS CHUNK_BYTES")
	}
	client, err := minio.NewCore(fmt.Sprint("127.0.0.1:", port), &minio.Options{
		Creds:     credentials.NewStaticV4("kvhost-local", "not-a-real-secret", ""),
		Region:    "us-east-1",
		Transport: &http.Transport{MaxIdleConnsPerHost: parallel, DisableCompression: true},
	})
	if err != nil {
		log.Fatal(err)
	}
	source := make([]byte, workingSet/size*size)
	target := make([]byte, len(source))
	_, _ = rand.Read(source)

	ctx := context.Background()
	var stores, loads []float64
	for range 1 + rounds {
		folder := "peer/" + rand.Text()
		stores = append(stores, rate(folder, source, size, func(name string, value []byte) error {
			unhashed := minio.PutObjectOptions{DisableContentSha256: true}
			_, err := client.PutObject(ctx, bucket, name, bytes.NewReader(value), int64(size), "", "", unhashed)
			return err
		}))
		loads = append(loads, rate(folder, target, size, func(name string, value []byte) error {
			body, _, _, err := client.GetObject(ctx, bucket, name, minio.GetObjectOptions{})
			if err != nil {
				return err
			}
			_, err = io.ReadFull(body, value)
			return errors.Join(err, body.Close())
		}))
		rate(folder, source, size, func(name string, _ []byte) error {
			return client.RemoveObject(ctx, bucket, name, minio.RemoveObjectOptions{})
		})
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
func rate(folder string, memory []byte, size int, request func(name string, value []byte) error) float64 {
	var requests errgroup.Group
	requests.SetLimit(parallel)
	began := time.Now()
	for offset := 0; offset < len(memory); offset += size {
		requests.Go(func() error { return request(fmt.Sprintf("%s/%064x", folder, offset), memory[offset:][:size]) })
	}
	if err := requests.Wait(); err != nil {
		log.Fatal(err)
	}
	return float64(len(memory)) / time.Since(began).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

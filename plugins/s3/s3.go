// Package s3 is the connector for Amazon S3 and the object stores that speak its API.
// Each chunk is one object, written with one request, so it is there whole or not at all.
package s3

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"

	"github.com/kvhost/kvhost/sdk"
)

// Plugin returns the connector, ready for [sdk.Serve].
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("s3", "Shares chunks between hosts through an S3 bucket.", defaults, open)
}

// concurrentJobs is enough for jobs of a few chunks each to fill the fan-out.
const concurrentJobs = 8

type store struct {
	sdk.Connector
	client *minio.Core
	bucket string
	// folder starts the name of every object of the namespace.
	folder string
	// Object stores charge for each request.
	heads, gets, puts atomic.Int64
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	client, err := o.newClient()
	if err != nil {
		return nil, err
	}
	// The connector keeps nothing, so at the usual pace it would collect every few hundred requests.
	debug.SetGCPercent(800)
	s := &store{client: client, bucket: o.Bucket, folder: folderOf(o.Prefix, env.Namespace)}
	s.Connector = sdk.KeyByKey(s, o.Parallel)
	if err := s.checkBucket(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// folderOf hashes the namespace, so that any text can be one and none is the start of another.
func folderOf(prefix, namespace string) string {
	digest := sha256.Sum256([]byte(namespace))
	folder := fmt.Sprintf("%s/%x/", strings.Trim(prefix, "/"), digest[:16])
	return strings.TrimPrefix(folder, "/")
}

func (s *store) object(key sdk.Key) string { return s.folder + key.String() }

func (s *store) Traits() sdk.Traits {
	return sdk.Traits{Concurrency: concurrentJobs, Persistent: true, Shared: true}
}

func (s *store) Has(ctx context.Context, key sdk.Key) (bool, error) {
	s.heads.Add(1)
	_, err := s.client.StatObject(ctx, s.bucket, s.object(key), minio.StatObjectOptions{})
	return err == nil, unlessAbsent(err)
}

func (s *store) Get(ctx context.Context, key sdk.Key, value io.Writer) (bool, error) {
	s.gets.Add(1)
	body, _, _, err := s.client.GetObject(ctx, s.bucket, s.object(key), minio.GetObjectOptions{})
	if err != nil {
		return false, unlessAbsent(err)
	}
	defer body.Close()
	_, err = io.Copy(value, body)
	return true, err
}

func (s *store) Put(ctx context.Context, key sdk.Key, value *io.SectionReader) error {
	s.puts.Add(1)
	// The host's seal already covers the bytes, and SHA-256 would cost more than sending them.
	unhashed := minio.PutObjectOptions{DisableContentSha256: true}
	_, err := s.client.PutObject(ctx, s.bucket, s.object(key), value, value.Size(), "", "", unhashed)
	return classify(err)
}

func (s *store) Remove(ctx context.Context, key sdk.Key) error {
	return unlessAbsent(s.client.RemoveObject(ctx, s.bucket, s.object(key), minio.RemoveObjectOptions{}))
}

// Reset lists the folder and deletes it, 1,000 objects at a time.
func (s *store) Reset(ctx context.Context) error {
	var listErr error
	objects := func(yield func(minio.ObjectInfo) bool) {
		for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.folder, Recursive: true}) {
			listErr = object.Err
			if listErr != nil || !yield(object) {
				return
			}
		}
	}
	results, err := s.client.RemoveObjectsWithIter(ctx, s.bucket, objects, minio.RemoveObjectsOptions{})
	if err != nil {
		return err
	}
	for result := range results {
		if err := unlessAbsent(result.Err); err != nil {
			return err
		}
	}
	// A cancelled listing just ends.
	return cmp.Or(classify(listErr), ctx.Err())
}

func (s *store) Stats(context.Context) ([]sdk.Stat, error) {
	return []sdk.Stat{
		{Name: "head_requests", Value: s.heads.Load()},
		{Name: "get_requests", Value: s.gets.Load()},
		{Name: "put_requests", Value: s.puts.Load()},
	}, nil
}

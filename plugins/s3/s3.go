// Package s3 is the connector for Amazon S3 and the object stores that speak its API.
// Each chunk is one object, written with one request, so it is there whole or not at all.
package s3

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/kvhost/kvhost/sdk"
)

// Plugin returns the connector, ready for [sdk.Serve].
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("s3", "Shares chunks between hosts through an S3 bucket.", defaults, open)
}

// concurrentJobs is enough for jobs of a few chunks each to fill the fan-out.
const concurrentJobs = 8

// tenantMetadata names the header in which an object carries its tenant's label.
const tenantMetadata = "tenant"

type store struct {
	sdk.Connector
	client   *s3.Client
	throttle *throttle
	endpoint string
	bucket   string
	// folder starts the name of every object of the namespace.
	folder   string
	parallel int
	// Object stores charge for each request.
	heads, gets, puts atomic.Int64
	erased            atomic.Int64
	unwritable        atomic.Pointer[sdk.Health]
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	s, err := o.newStore(ctx)
	if err != nil {
		return nil, err
	}
	// The connector keeps nothing, so at the usual pace it would collect every few hundred requests.
	debug.SetGCPercent(800)
	s.folder = folderOf(o.Prefix, env.Namespace)
	s.Connector = sdk.KeyByKey(s, o.Parallel)
	if err := s.check(ctx, env); err != nil {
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
	// The host asks again if there is still time.
	_, err := s.head(ctx, s.object(key), func(o *s3.Options) { o.RetryMaxAttempts = 1 })
	return err == nil, unlessAbsent(err)
}

func (s *store) Get(ctx context.Context, key sdk.Key, value io.Writer) (bool, error) {
	s.gets.Add(1)
	err := s.get(ctx, s.object(key), value)
	return err == nil, unlessAbsent(err)
}

func (s *store) Put(ctx context.Context, key sdk.Key, value *io.SectionReader) error {
	s.puts.Add(1)
	err := s.put(ctx, s.object(key), sdk.TenantOf(ctx), value)
	if err == nil {
		s.unwritable.Store(nil)
	}
	return classify(err)
}

func (s *store) Remove(ctx context.Context, key sdk.Key) error {
	return unlessAbsent(s.delete(ctx, s.object(key)))
}

func (s *store) Stats(context.Context) ([]sdk.Stat, error) {
	return []sdk.Stat{
		{Name: "head_requests", Value: s.heads.Load()},
		{Name: "get_requests", Value: s.gets.Load()},
		{Name: "put_requests", Value: s.puts.Load()},
		{Name: "throttled_requests", Value: s.throttle.slowDowns.Load()},
		{Name: sdk.StatErasedChunks, Value: s.erased.Load()},
	}, nil
}

func (s *store) head(ctx context.Context, object string, changes ...func(*s3.Options)) (*s3.HeadObjectOutput, error) {
	return s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: &object}, changes...)
}

func (s *store) get(ctx context.Context, object string, value io.Writer) error {
	reply, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: &object})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(value, reply.Body)
	return err
}

func (s *store) put(ctx context.Context, object string, tenant sdk.Tenant, value io.ReadSeeker) error {
	_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket:   &s.bucket,
		Key:      &object,
		Body:     value,
		Metadata: map[string]string{tenantMetadata: tenant.String()},
	})
	return err
}

func (s *store) delete(ctx context.Context, object string) error {
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: &object})
	return err
}

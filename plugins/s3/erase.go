package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/kvhost/kvhost/sdk"
)

var errCutShort = errors.New("the server cut the listing short without a continuation token, so objects remain; purge again")

// Reset deletes the folder, one request an object: not every server takes batches,
// and Amazon counts each object of a batch against the same rate.
func (s *store) Reset(ctx context.Context) error {
	return s.forEachObject(ctx, s.erase)
}

// DropTenant reads the label of every object in the folder. A lookup names no tenant,
// so the label cannot be in the object's name; and an index beside the objects would
// cost a request for each store, and could expire before they do.
func (s *store) DropTenant(ctx context.Context, tenant sdk.Tenant) error {
	var unlabelled atomic.Int64
	err := s.forEachObject(ctx, func(ctx context.Context, object string) error {
		reply, err := s.head(ctx, object)
		if err != nil {
			return err
		}
		switch reply.Metadata[tenantMetadata] {
		case tenant.String():
			return s.erase(ctx, object)
		case "":
			unlabelled.Add(1)
		}
		return nil
	})
	if err == nil && unlabelled.Load() > 0 {
		return fmt.Errorf("%w: %d objects in s3://%s/%s are from a kvhost that did not label tenants, and remain; purge without a salt to erase them",
			sdk.ErrDenied, unlabelled.Load(), s.bucket, s.folder)
	}
	return err
}

func (s *store) erase(ctx context.Context, object string) error {
	err := s.delete(ctx, object)
	if err == nil {
		s.erased.Add(1)
	}
	return err
}

// forEachObject visits the folder's objects, several at once.
func (s *store) forEachObject(ctx context.Context, visit func(ctx context.Context, object string) error) error {
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(s.parallel)
	pages := s3.NewListObjectsV2Paginator(s.client, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &s.folder})
	for pages.HasMorePages() {
		var page *s3.ListObjectsV2Output
		err := patiently(func() (err error) {
			page, err = pages.NextPage(ctx)
			return err
		})
		if err != nil {
			return cmp.Or(visits.Wait(), classify(err))
		}
		for _, object := range page.Contents {
			visits.Go(func() error {
				return unlessAbsent(patiently(func() error { return visit(ctx, *object.Key) }))
			})
		}
		if aws.ToBool(page.IsTruncated) && !pages.HasMorePages() {
			return cmp.Or(visits.Wait(), errCutShort)
		}
	}
	return visits.Wait()
}

// patiently repeats a request that the server was too busy for. An erasure makes so
// many that some will be, and has no request waiting for it. The throttle spaces them.
func patiently(request func() error) error {
	const mostAttempts = 10
	for attempt := 1; ; attempt++ {
		err := request()
		if attempt == mostAttempts || !asksToSlowDown(statusOf(err)) {
			return err
		}
	}
}

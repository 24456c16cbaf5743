package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/kvhost/kvhost/sdk"
)

// checkBucket tells options that cannot work from a server that is down, which is
// [sdk.ErrUnavailable]: the host then starts without the connector, and tries again.
//
// It lists the bucket, because without that permission S3 answers "forbidden" for
// every absent object, and a miss would look like an outage.
func (s *store) checkBucket(ctx context.Context) error {
	const timeout = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var err error
	for first := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.folder, MaxKeys: 1}) {
		err = first.Err
		break
	}

	response := minio.ToErrorResponse(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return nil
	case untrusted:
		return fmt.Errorf("ca_bundle: the server is not trusted: %w; name a PEM file with its authority", err)
	case errors.Is(err, http.ErrSchemeMismatch):
		return errors.New("endpoint: the server does not speak TLS; if that is intended, write http://")
	case response.Code == minio.NoSuchBucket:
		return fmt.Errorf("bucket: %q does not exist at %s; create it first", s.bucket, s.client.EndpointURL())
	case response.StatusCode == http.StatusMovedPermanently, response.Code == minio.AuthorizationHeaderMalformed:
		return fmt.Errorf("region: %w; the server names the region %q", err, response.Region)
	case errors.Is(classify(err), sdk.ErrDenied):
		return fmt.Errorf("access_key: %w; check the credentials, and that they may list the bucket %q", classify(err), s.bucket)
	case response.StatusCode == http.StatusBadRequest:
		return fmt.Errorf("endpoint: %w; check that %s is an S3 server, and its scheme", err, s.client.EndpointURL())
	}
	return fmt.Errorf("%w: %s does not answer: %w", sdk.ErrUnavailable, s.client.EndpointURL(), err)
}

package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/minio/minio-go/v7"

	"github.com/kvhost/kvhost/sdk"
)

func unlessAbsent(err error) error {
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil
	}
	return classify(err)
}

// classify gives an error the class that tells the host what to do.
func classify(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.EntityTooLarge, response.StatusCode == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w: %w", sdk.ErrTooLarge, err)
	case response.Code == "QuotaExceeded", response.StatusCode == http.StatusInsufficientStorage:
		return fmt.Errorf("%w: %w", sdk.ErrFull, err)
	case response.Code == "ExpiredToken", response.StatusCode == http.StatusForbidden, response.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%w: %w", sdk.ErrDenied, err)
	}
	return err
}

// checkBucket refuses options that cannot work. A server that is down only gets a warning.
//
// It lists the bucket, because without that permission S3 answers "forbidden" for
// every absent object, and a miss would look like an outage.
func (s *store) checkBucket(ctx context.Context, logger hclog.Logger) error {
	const patience = 5 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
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
	logger.Warn("the object store does not answer; there are no hits until it does", "error", err)
	s.outage.Store(&sdk.Health{Down: true, LastError: err, LastErrorAt: time.Now()})
	return nil
}

// noteAnswer ends the outage of the start if a request worked, and returns its error.
func (s *store) noteAnswer(err error) error {
	if err == nil && s.outage.Load() != nil && s.outage.Swap(nil) != nil {
		hclog.Default().Warn("the object store answers")
	}
	return err
}

// Health reports only the outage of the start. The host sees later ones in its calls.
func (s *store) Health() []sdk.Health {
	if outage := s.outage.Load(); outage != nil {
		return []sdk.Health{*outage}
	}
	return nil
}

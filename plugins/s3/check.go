package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/kvhost/kvhost/sdk"
)

const (
	checkTimeout = 5 * time.Second
	// regionHeader is where a server names a bucket's region, even in a refusal.
	regionHeader = "X-Amz-Bucket-Region"
	firstRegion  = "us-east-1"
)

// check makes each kind of request that the role will need, on an object of its own.
func (s *store) check(ctx context.Context, env sdk.Env) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// A folder of its own, since listing a flat one of millions can take minutes.
	probes := s.folder + "probes/"
	probe := probes + rand.Text()

	list := func() error {
		_, err := s.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &probes, MaxKeys: new(int32(1))})
		return err
	}
	if err := s.inBucketRegion(list); err != nil {
		return s.explain("list the bucket", "s3:ListBucket", err)
	}
	if env.Role.Loads() {
		// Some policies answer "forbidden" for an absent object, and every miss would look like an outage.
		if _, err := s.head(ctx, probe); unlessAbsent(err) != nil {
			return s.explain("look up an absent object", "s3:GetObject, and s3:ListBucket without a condition on the prefix", err)
		}
	}
	if !env.Role.Stores() {
		return nil
	}
	switch err := s.put(ctx, probe, sdk.Tenant{}, strings.NewReader("kvhost")); {
	case errors.Is(classify(err), sdk.ErrFull):
		return s.onlyReads(fmt.Errorf("cannot write an object: %w", classify(err)))
	case errors.Is(classify(err), sdk.ErrDenied):
		return s.onlyReads(s.explain("write an object", "s3:PutObject", err))
	case err != nil:
		return s.explain("write an object", "s3:PutObject", err)
	}
	var unreadable error
	if env.Role.Loads() {
		// It is absent if another host has just purged the folder.
		unreadable = unlessAbsent(s.get(ctx, probe, io.Discard))
	}
	if err := unlessAbsent(s.delete(ctx, probe)); err != nil {
		return s.explain("delete an object", "s3:DeleteObject", err)
	}
	if unreadable != nil {
		return s.explain("read an object", "s3:GetObject", unreadable)
	}
	return nil
}

// onlyReads lets a bucket that takes no object still give hits. It is unhealthy, and
// fails `kvhost check`, until a store works.
func (s *store) onlyReads(reason error) error {
	s.unwritable.Store(&sdk.Health{Down: true, LastError: reason, LastErrorAt: time.Now()})
	return nil
}

func (s *store) Health() []sdk.Health {
	if health := s.unwritable.Load(); health != nil {
		return []sdk.Health{*health}
	}
	return nil
}

// inBucketRegion makes the first request. If no region is set, it takes the one that the server names.
func (s *store) inBucketRegion(request func() error) error {
	if s.client.Options().Region != "" {
		return request()
	}
	inRegion := func(region string) error {
		s.client = s3.New(s.client.Options(), func(o *s3.Options) { o.Region = region })
		return request()
	}
	err := inRegion(firstRegion)
	if region := cmp.Or(responseOf(err).Header.Get(regionHeader), firstRegion); region != firstRegion {
		return inRegion(region)
	}
	return err
}

// regionInHeader is an HTTP client for the servers that name their region only in the
// body of a refusal, where AWS's library drops it.
type regionInHeader struct{ aws.HTTPClient }

func (c regionInHeader) Do(request *http.Request) (*http.Response, error) {
	response, err := c.HTTPClient.Do(request)
	if err != nil || response.StatusCode != http.StatusBadRequest || response.Header.Get(regionHeader) != "" {
		return response, err
	}
	defer response.Body.Close()
	const longestRefusal = 64 << 10
	body, err := io.ReadAll(io.LimitReader(response.Body, longestRefusal))
	response.Body = io.NopCloser(bytes.NewReader(body))
	var refusal struct{ Region string }
	if xml.Unmarshal(body, &refusal) == nil {
		response.Header.Set(regionHeader, refusal.Region)
	}
	return response, err
}

// explain names the option to mend. Any other failure is [sdk.ErrUnavailable]: the host
// then starts without the connector, and tries again.
func (s *store) explain(action, permission string, err error) error {
	response := responseOf(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fmt.Errorf("ca_bundle: the server is not trusted: %w; name a PEM file with its authority", err)
	case errors.Is(err, http.ErrSchemeMismatch):
		return errors.New("endpoint: the server does not speak TLS; if that is intended, write http://")
	case codeOf(err) == "NoSuchBucket":
		return fmt.Errorf("bucket: %q does not exist at %s; create it first", s.bucket, s.endpoint)
	case response.StatusCode == http.StatusMovedPermanently, codeOf(err) == "AuthorizationHeaderMalformed":
		return fmt.Errorf("region: %w; the server names the region %q", err, response.Header.Get(regionHeader))
	case errors.Is(classify(err), sdk.ErrDenied):
		return fmt.Errorf("access_key: %w: cannot %s: %w; check the credentials, and that they have %s for the bucket %q",
			sdk.ErrDenied, action, err, permission, s.bucket)
	case response.StatusCode == http.StatusBadRequest:
		return fmt.Errorf("endpoint: cannot %s: %w; check that %s is an S3 server, and its scheme", action, err, s.endpoint)
	}
	return fmt.Errorf("%w: %s does not answer: cannot %s: %w", sdk.ErrUnavailable, s.endpoint, action, err)
}

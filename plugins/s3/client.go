package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
)

// newStore checks the options and gets credentials. It sends nothing to the endpoint.
func (o options) newStore(ctx context.Context) (*store, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	settings, err := o.awsConfig(ctx)
	if err != nil {
		return nil, err
	}
	// AWS's library finds an endpoint in variables and profiles as it makes a client.
	endpoint, err := parseEndpoint(cmp.Or(o.Endpoint, aws.ToString(s3.NewFromConfig(settings).Options().BaseEndpoint)))
	if err != nil {
		return nil, err
	}
	if !o.Anonymous {
		settings.Credentials = discreet(settings.Credentials)
		if err := fetchCredentials(ctx, settings.Credentials); err != nil {
			return nil, err
		}
	}

	s := &store{throttle: newThrottle(settings.HTTPClient, o.mostRequests()), endpoint: endpoint.String(), bucket: o.Bucket, parallel: o.Parallel}
	s.client = s3.NewFromConfig(settings, sendPlainRequests, func(client *s3.Options) {
		client.HTTPClient = regionInHeader{s.throttle}
		client.UsePathStyle = o.usesPathStyle(endpoint)
		client.DisableS3ExpressSessionAuth = &o.Anonymous
		client.BaseEndpoint = &s.endpoint
		if s.endpoint == amazon {
			// The library knows the host of each region and of each directory bucket.
			client.BaseEndpoint = nil
		}
		// S3 answers "try again" now and then. After two attempts, computing the chunk is quicker.
		client.RetryMaxAttempts = 2
		client.Retryer = retry.NewStandard(func(r *retry.StandardOptions) {
			r.MaxBackoff = 200 * time.Millisecond
			r.RateLimiter = ratelimit.None
		})
	})
	return s, nil
}

// mostRequests counts the lookups, reads and writes that may be in flight.
func (o options) mostRequests() int { return 3 * o.Parallel }

func (o options) awsConfig(ctx context.Context) (aws.Config, error) {
	if o.Profile == "" && (o.Anonymous || o.AccessKey != "") {
		// It is meant for other programs, and may name a profile that this user lacks.
		_ = os.Unsetenv("AWS_PROFILE")
	}
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns = o.mostRequests()
		t.MaxIdleConnsPerHost = o.mostRequests()
		t.DisableCompression = true
		// HTTP/2 would put every transfer on one connection.
		t.ForceAttemptHTTP2 = false
	})
	rules := append(o.credentialRules(), config.WithHTTPClient(client), config.WithRegion(o.Region), config.WithLogger(logging.Nop{}))
	if bundle := cmp.Or(string(o.CABundle), os.Getenv("AWS_CA_BUNDLE")); bundle != "" {
		certificates, err := os.ReadFile(bundle)
		if err != nil {
			return aws.Config{}, fmt.Errorf("ca_bundle: %w", err)
		}
		if !x509.NewCertPool().AppendCertsFromPEM(certificates) {
			return aws.Config{}, fmt.Errorf("ca_bundle: %s holds no certificate in PEM form", bundle)
		}
		// Each load needs a reader of its own.
		rules = append(rules, func(load *config.LoadOptions) error {
			load.CustomCABundle = bytes.NewReader(certificates)
			return nil
		})
	}
	// A role is assumed in some region, so the credentials get one even if the bucket's is not known yet.
	settings, err := config.LoadDefaultConfig(ctx, rules...)
	if err == nil && settings.Region == "" {
		settings, err = config.LoadDefaultConfig(ctx, append(rules, config.WithRegion(firstRegion))...)
		settings.Region = ""
	}
	if err != nil {
		return aws.Config{}, fmt.Errorf("profile: %w; check ~/.aws/config, ~/.aws/credentials and the AWS_ variables", err)
	}
	return settings, nil
}

// sendPlainRequests leaves out what costs time, or what servers other than Amazon's refuse.
func sendPlainRequests(client *s3.Options) {
	// The host's seal already covers the bytes, and hashing them would cost more than sending them.
	client.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	client.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	client.APIOptions = append(client.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware, leaveEncodingUnsigned)
	// "Expect: 100-continue" adds a round trip.
	client.ContinueHeaderThresholdBytes = -1
}

// leaveEncodingUnsigned sends no Accept-Encoding. Google's front end and some proxies
// rewrite that header, which breaks a signature that covers it.
func leaveEncodingUnsigned(stack *middleware.Stack) error {
	_, _ = stack.Finalize.Remove("DisableAcceptEncodingGzip")
	return nil
}

package s3

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/kvhost/kvhost/sdk"
)

type options struct {
	Endpoint     string   `json:"endpoint" doc:"the server's URL, such as https://s3.amazonaws.com; else AWS_ENDPOINT_URL"`
	Bucket       string   `json:"bucket" doc:"a bucket that exists"`
	Prefix       string   `json:"prefix" doc:"the folder in the bucket"`
	Region       string   `json:"region" doc:"else AWS_REGION; without either, the server is asked"`
	Addressing   string   `json:"addressing" oneof:"auto path virtual" doc:"whether the bucket goes in the path or in the host name"`
	AccessKey    string   `json:"access_key" secret:"true" doc:"else AWS_ACCESS_KEY_ID, or else the AWS profile"`
	SecretKey    string   `json:"secret_key" secret:"true" doc:"goes with access_key"`
	SessionToken string   `json:"session_token" secret:"true" doc:"goes with a temporary access_key"`
	Profile      string   `json:"profile" doc:"a profile of the AWS configuration files; else AWS_PROFILE"`
	Anonymous    bool     `json:"anonymous" doc:"send no credentials"`
	CABundle     sdk.Path `json:"ca_bundle" doc:"a PEM file with the authorities to trust in place of the system's; else AWS_CA_BUNDLE"`
	Parallel     int      `json:"parallel" doc:"how many lookups, reads and writes may each be in flight"`
}

var defaults = options{Prefix: "kvhost", Addressing: "auto", Parallel: 64}

var addressingStyles = map[string]minio.BucketLookupType{
	"auto": minio.BucketLookupAuto, "path": minio.BucketLookupPath, "virtual": minio.BucketLookupDNS,
}

// newClient checks the options. It sends nothing to the endpoint.
func (o options) newClient() (*minio.Core, error) {
	endpoint, err := o.endpoint()
	if err = errors.Join(err, o.validate()); err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := o.transport(secure)
	if err != nil {
		return nil, err
	}
	identity, err := o.credentials()
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:        identity,
		Secure:       secure,
		Transport:    transport,
		Region:       cmp.Or(o.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		BucketLookup: addressingStyles[o.Addressing],
		// S3 answers "try again" now and then. After two attempts, computing the chunk is quicker.
		MaxRetries: 2,
	})
	if err != nil {
		return nil, fmt.Errorf("endpoint: %w", err)
	}
	return client, nil
}

func (o options) validate() error {
	const mostParallel, longestPrefix = 1024, 900
	var problems []error
	if o.Bucket == "" {
		problems = append(problems, errors.New("bucket: is missing; name a bucket that exists"))
	} else if err := s3utils.CheckValidBucketName(o.Bucket); err != nil {
		problems = append(problems, fmt.Errorf("bucket: %q: %w; give the name alone, and any folder as prefix", o.Bucket, err))
	}
	// Servers and proxies disagree on what such a path means.
	folders := strings.Split(strings.Trim(o.Prefix, "/"), "/")
	if slices.Contains(folders, ".") || slices.Contains(folders, "..") || strings.Contains(o.Prefix, "//") || len(o.Prefix) > longestPrefix {
		problems = append(problems, fmt.Errorf(`prefix: write a folder like team/kv, of at most %d bytes and without ".", ".." or "//"`, longestPrefix))
	}
	if o.Parallel < 1 || o.Parallel > mostParallel {
		problems = append(problems, fmt.Errorf("parallel: %d is out of range; use 1 to %d", o.Parallel, mostParallel))
	}
	if (o.AccessKey == "") != (o.SecretKey == "") || o.SessionToken != "" && o.AccessKey == "" {
		problems = append(problems, errors.New("access_key: goes together with secret_key, and session_token needs both"))
	}
	return errors.Join(problems...)
}

func (o options) endpoint() (*url.URL, error) {
	text := cmp.Or(o.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	if text == "" {
		return nil, errors.New("endpoint: is missing; give the server's URL, which for Amazon is https://s3.amazonaws.com")
	}
	endpoint, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
	// The text is not quoted, since it may hold a password.
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" ||
		endpoint.Host == "" || endpoint.User != nil || endpoint.Path != "" || endpoint.RawQuery != "" {
		return nil, errors.New("endpoint: write https://HOST[:PORT] or http://HOST[:PORT], without a user, a bucket or a path")
	}
	return endpoint, nil
}

func (o options) transport(secure bool) (*http.Transport, error) {
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	// Keep a connection for every lookup, read and write that may be in flight.
	transport.MaxIdleConns = 3 * o.Parallel
	transport.MaxIdleConnsPerHost = 3 * o.Parallel
	bundle := cmp.Or(string(o.CABundle), os.Getenv("AWS_CA_BUNDLE"))
	if !secure || bundle == "" {
		return transport, nil
	}
	certificates, err := os.ReadFile(bundle)
	if err != nil {
		return nil, fmt.Errorf("ca_bundle: %w", err)
	}
	transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates) {
		return nil, fmt.Errorf("ca_bundle: %s holds no certificate in PEM form", bundle)
	}
	return transport, nil
}

// credentials takes the first source that is set. No metadata service is ever asked.
func (o options) credentials() (*credentials.Credentials, error) {
	switch {
	case o.Anonymous:
		return credentials.NewStatic("", "", "", credentials.SignatureAnonymous), nil
	case o.AccessKey != "":
		return credentials.NewStaticV4(o.AccessKey, o.SecretKey, o.SessionToken), nil
	case o.Profile == "" && os.Getenv("AWS_ACCESS_KEY_ID") != "":
		return credentials.NewEnvAWS(), nil
	}
	profile := credentials.NewFileAWSCredentials("", o.Profile)
	value, err := profile.GetWithContext(nil)
	if err == nil && value.AccessKeyID == "" {
		err = errors.New("the profile has no keys")
	}
	if err != nil {
		return nil, fmt.Errorf("access_key: there are no credentials (%w); set access_key and secret_key, "+
			"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile, or anonymous", err)
	}
	return profile, nil
}

package s3

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

type options struct {
	Endpoint        string   `json:"endpoint" doc:"the server's URL, such as https://s3.amazonaws.com; else AWS_ENDPOINT_URL"`
	Bucket          string   `json:"bucket" doc:"a bucket that exists"`
	Prefix          string   `json:"prefix" doc:"the folder in the bucket"`
	Region          string   `json:"region" doc:"else AWS_REGION or the profile's; without any, the server is asked"`
	Addressing      string   `json:"addressing" oneof:"auto path virtual" doc:"whether the bucket goes in the path or in the host name"`
	AccessKey       string   `json:"access_key" secret:"true" doc:"else credentials are found by AWS's rules"`
	SecretKey       string   `json:"secret_key" secret:"true" doc:"goes with access_key"`
	SessionToken    string   `json:"session_token" secret:"true" doc:"goes with a temporary access_key"`
	Profile         string   `json:"profile" doc:"a profile of the AWS configuration files; else AWS_PROFILE"`
	Anonymous       bool     `json:"anonymous" doc:"send no credentials"`
	MetadataService bool     `json:"metadata_service" doc:"ask the metadata service for the role of this instance, task or pod"`
	CABundle        sdk.Path `json:"ca_bundle" doc:"a PEM file with the authorities to trust in place of the system's; else AWS_CA_BUNDLE"`
	Parallel        int      `json:"parallel" doc:"how many lookups, reads and writes may each be in flight"`
}

var defaults = options{Prefix: "kvhost", Addressing: "auto", Parallel: 64}

// amazon stands for Amazon's own service, in whatever region.
const amazon = "https://s3.amazonaws.com"

var bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{1,61}[A-Za-z0-9]$`)

func (o options) validate() error {
	const mostParallel, longestPrefix = 1024, 900
	var problems []error
	if o.Bucket == "" {
		problems = append(problems, errors.New("bucket: is missing; name a bucket that exists"))
	} else if !bucketName.MatchString(o.Bucket) {
		problems = append(problems, fmt.Errorf("bucket: %q is no bucket's name; give the name alone, and any folder as prefix", o.Bucket))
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

func parseEndpoint(text string) (*url.URL, error) {
	if text == "" {
		return nil, errors.New("endpoint: is missing; give the server's URL, which for Amazon is " + amazon)
	}
	endpoint, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
	// The text is not quoted, since it may hold a password.
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" ||
		endpoint.Host == "" || endpoint.User != nil || endpoint.Path != "" || endpoint.RawQuery != "" {
		return nil, errors.New("endpoint: write https://HOST[:PORT] or http://HOST[:PORT], without a user, a bucket or a path")
	}
	return endpoint, nil
}

func (o options) usesPathStyle(endpoint *url.URL) bool {
	if o.Addressing != "auto" {
		return o.Addressing == "path"
	}
	// A certificate's wildcard does not cover a bucket with a dot in its name.
	largeClouds := []string{".amazonaws.com", ".amazonaws.com.cn", "storage.googleapis.com", ".aliyuncs.com"}
	return strings.Contains(o.Bucket, ".") ||
		!slices.ContainsFunc(largeClouds, func(suffix string) bool { return strings.HasSuffix(endpoint.Hostname(), suffix) })
}

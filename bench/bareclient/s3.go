package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// s3Client talks to plugins/s3/local-store.sh and, like the connector, hashes no body.
func s3Client(address string) client {
	const parallel = 64
	ctx, bucket := context.Background(), new("cache")
	api := s3.New(s3.Options{
		BaseEndpoint:                 new("http://" + address),
		UsePathStyle:                 true,
		Region:                       "us-east-1",
		Credentials:                  credentials.NewStaticCredentialsProvider("kvhost-local", "not-a-real-secret", ""),
		HTTPClient:                   &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: parallel}},
		ContinueHeaderThresholdBytes: -1,
	}, s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	return client{
		parallel: parallel,
		put: func(name string, value []byte) error {
			_, err := api.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: &name, Body: bytes.NewReader(value)})
			return err
		},
		get: func(name string, value []byte) error {
			reply, err := api.GetObject(ctx, &s3.GetObjectInput{Bucket: bucket, Key: &name})
			if err != nil {
				return err
			}
			_, err = io.ReadFull(reply.Body, value)
			return errors.Join(err, reply.Body.Close())
		},
		remove: func(name string, _ []byte) error {
			_, err := api.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: bucket, Key: &name})
			return err
		},
	}
}

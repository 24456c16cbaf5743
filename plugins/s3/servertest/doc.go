// Package servertest runs the s3 connector against a real server, SeaweedFS.
// Its tests are behind the build tag s3: run `make test-s3`.
package servertest

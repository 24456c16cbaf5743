// Package servertest runs the valkey connector against real Valkey and Redis servers.
// Its tests are behind the build tag valkey: run `make test-valkey`.
package servertest

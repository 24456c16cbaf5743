// Package peertest tests the nixl connector on NVIDIA's real library. Run it with
// `make test-nixl`.
package peertest

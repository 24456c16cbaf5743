// Package clustertest tests the kvhost binary against a real Mooncake Store, in a
// network namespace of its own. Run it with `make test-mooncake`.
package clustertest

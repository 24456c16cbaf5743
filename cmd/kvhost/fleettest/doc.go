// Package fleettest tests real hosts with the routers, load testers and indexers that
// fleets use, in a network namespace of its own. Run it with `make test-fleet`.
package fleettest

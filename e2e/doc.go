// Package e2e tests the built programs from outside, as users run them.
//
// The files named harness_ build kvhost, start it and speak to it. Scripts of commands are in
// testdata/script. Tests behind a build tag need outside parts, which `make test-TAG` installs.
package e2e

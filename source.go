// Package kvhost holds the source of the SDKs, so that `kvhost new` works where there
// is no checkout. It is at the root because only here can go.mod be embedded.
//
// To write a connector, see package sdk.
package kvhost

import "embed"

// SDKSource is go.mod, go.sum and the directory sdk.
//
//go:embed go.mod go.sum sdk sdk/python/kvhost_sdk/*.py sdk/python/kvhost_sdk/*.pyi
var SDKSource embed.FS

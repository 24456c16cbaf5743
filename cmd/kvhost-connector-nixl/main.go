// Command kvhost-connector-nixl is the nixl connector. It is not built into kvhost,
// because a program that loads NVIDIA's library cannot be static.
package main

import (
	"github.com/kvhost/kvhost/plugins/nixl"
	"github.com/kvhost/kvhost/sdk"
)

func main() { sdk.Serve(nixl.Plugin()) }

// Command kvhost hosts KV-cache connectors behind a vLLM-style scheduler.
package main

import "os"

func main() {
	serveBuiltin(os.Args[1:])
}

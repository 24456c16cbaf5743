package main

import (
	"os"
	"testing"
	"time"

	"github.com/kvhost/kvhost/plugins/offloading"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] == "offloading" {
		sdk.Serve(offloading.Plugin())
		return
	}
	conformance.Main(m, plugin)
}

func TestConformance(t *testing.T) {
	child := map[string]any{"path": os.Args[0], "args": []string{"offloading"}, "options": map[string]any{"memory": "32MiB"}}
	conformance.Test(t, conformance.Config{
		Spec:   sdk.Spec{Options: map[string]any{"connector": child}},
		Filter: "^(start|history/(simple|cancel|erase)|stop|options)", Search: time.Second,
	})
}

package faulty_test

import (
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/conformance"
)

func TestConformanceWithoutFaults(t *testing.T) {
	spec := sdk.Spec{Name: "faulty", Options: options{"connector": options{"options": options{"memory": "20MiB"}}}}
	conformance.Test(t, conformance.Config{Spec: spec, Discovery: discovery(), Pressure: 24 << 20, Search: time.Second})
}

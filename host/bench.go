package host

import (
	"context"
	"errors"
	"fmt"

	"github.com/kvhost/kvhost/host/internal/bench"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

type (
	// BenchOptions says what [Bench] measures.
	BenchOptions = bench.Options
	// BenchReport is the result of [Bench]. Its JSON form is what `bench --json` prints.
	BenchReport = bench.Report
)

// Bench times the configured connector in a random namespace, which it leaves
// empty. With an error the report has the chunk sizes that were finished.
func Bench(ctx context.Context, o Options, options BenchOptions) (BenchReport, error) {
	configured := o.Config.Connector
	var err error
	switch need, total := options.Memory(), float64(machineMemory()); {
	case !configured.Enabled():
		err = errors.New("there is no connector to time; give its name or path, as in: kvhost bench offloading")
	case configured.Role != sdk.Both:
		err = fmt.Errorf("connector.role: a %v cannot both store and load; if it may, add --set connector.role=both", configured.Role)
	case need > total:
		err = fmt.Errorf("this would take %.0f GiB and this machine or container has %.0f GiB; lower --working-set, --sizes or --jobs", need/(1<<30), total/(1<<30))
	}
	if err != nil {
		return BenchReport{}, inputError{err}
	}
	target := connector.Target{
		Spec: configured.Spec, Env: sdk.Env{Dir: configured.Dir, Discovery: o.Discovery, Logger: o.logger()},
		Sealer: client.NewSealer(o.Config.Cache.Secret),
	}
	if !options.Destructive {
		target.Admit = refuseCommonStore
	}
	report, err := bench.Run(ctx, target, options)
	if errors.Is(err, bench.ErrStart) {
		err = startError(ctx, err)
	}
	return report, err
}

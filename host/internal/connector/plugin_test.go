package connector_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/transfer"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// empty is a connector that holds nothing. It is this test binary, run again.
type empty struct {
	sdk.Connector
	emptyOptions
}

type emptyOptions struct {
	Concurrency int           `json:"concurrency"`
	StatsDelay  time.Duration `json:"stats_delay"`
	LookupDelay time.Duration `json:"lookup_delay"`
}

func (e empty) Traits() sdk.Traits { return sdk.Traits{Concurrency: e.Concurrency} }

func (e empty) Lookup(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	time.Sleep(e.LookupDelay)
	return slices.Repeat([]sdk.Outcome{sdk.Miss}, len(chunks)), nil
}

// Stats ignores its context, as a call into a library might.
func (e empty) Stats(context.Context) ([]sdk.Stat, error) {
	time.Sleep(e.StatsDelay)
	return []sdk.Stat{{Source: "child", Name: sdk.StatRejectedChunks, Value: 3}}, nil
}

func TestMain(m *testing.M) {
	if os.Getenv("KVHOST_PLUGIN") == "" {
		os.Exit(m.Run())
	}
	sdk.Serve(sdk.NewPlugin("empty", "holds nothing", emptyOptions{}, func(_ context.Context, _ sdk.Env, o emptyOptions) (sdk.Connector, error) {
		return empty{emptyOptions: o}, nil
	}))
}

func start(t *testing.T, c config.Config, chunkBytes int, options map[string]any) *connector.Session {
	t.Helper()
	session, _ := startLogged(t, c, chunkBytes, options, nil)
	return session
}

func startLogged(t *testing.T, c config.Config, chunkBytes int, options map[string]any, logger hclog.Logger) (*connector.Session, *transfer.Tracker) {
	t.Helper()
	c.Connector.Path, c.Connector.Options = sdk.Path(os.Args[0]), options
	target, err := connector.NewTarget(c, chunkBytes, sdk.Discovery{}, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	tracker := transfer.New(target.TrackerConfig(1), &memory{})
	session := connector.New(connector.Options{Tracker: tracker, Logger: logger})
	if err := session.Start(t.Context(), target); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session, tracker
}

func TestTheWindowFitsTheConnectorsConcurrency(t *testing.T) {
	const chunk = 32 << 20
	perJob := transfer.MinWindowBytes(client.Sealer{}, chunk)
	for _, c := range []struct{ concurrency, window, want int }{
		{2, 0, 4 * perJob},
		{32, 0, 32 * perJob},
		{1000, 0, connector.MostDefaultWindow / perJob * perJob},
		{32, 2 * perJob, 2 * perJob},
	} {
		settings := config.Config{Connector: config.Connector{Window: sdk.Size(c.window)}}
		if got := len(start(t, settings, chunk, map[string]any{"concurrency": c.concurrency}).Link().Window()); got != c.want {
			t.Errorf("%+v: the window has %d bytes", c, got)
		}
	}
}

func TestSlowStatisticsNeitherHoldUpNorKill(t *testing.T) {
	var c config.Config
	c.Connector.JobTimeout = 50 * time.Millisecond
	session := start(t, c, 100, map[string]any{"stats_delay": "1s"})
	session.Publish()
	if stats := session.Snapshot(0).Stats; len(stats) > 0 {
		t.Fatalf("it waited for %v", stats)
	}
	if got := session.Snapshot(time.Minute); got.RejectedChunks != 3 || session.Restarts() > 0 {
		t.Errorf("after %d restarts, got %+v", session.Restarts(), got)
	}
}

// pausingLog holds up whoever logs a text, until resume is closed.
type pausingLog struct {
	text   string
	resume chan struct{}
}

func (l pausingLog) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(l.text)) {
		<-l.resume
	}
	return len(line), nil
}

// An idle server publishes once, when the new link arrives. The keeper may not have
// taken note of the process by then.
func TestARestartShowsOnAnIdleHost(t *testing.T) {
	log := pausingLog{"running again", make(chan struct{})}
	session, _ := startLogged(t, config.Config{}, 100, nil, hclog.New(&hclog.LoggerOptions{Output: log}))
	session.Publish()
	first := session.Link()
	first.(*connector.Plugin).Kill(errors.New("the test killed it"))
	session.PumpUntil(t.Context(), func() bool { return session.Link() != nil && session.Link() != first })
	session.Publish()
	close(log.resume)

	second, err := session.Await(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got := session.Snapshot(0); !got.Up || got.PID != second.PID() || got.PluginRestarts != 1 {
		t.Errorf("process %d runs, and the snapshot is %+v", second.PID(), got)
	}
}

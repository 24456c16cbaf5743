package host

import (
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/purge"
	"github.com/kvhost/kvhost/sdk"
)

// Purge empties the configured namespace in every connector. Its error names any
// that could not. It has no deadline but ctx, since a large store takes a while.
// A running server keeps what is in its memory; see [PurgeAndReport].
func Purge(ctx context.Context, o Options) error {
	return o.withPlugin(ctx, func(plugin *connector.Plugin) error {
		if err := plugin.Reset(ctx); err != nil {
			return fmt.Errorf("purging namespace %q of connector %q: %w", o.Config.Cache.Namespace, plugin.Spec().ID, err)
		}
		return nil
	})
}

// PurgeOptions says what to purge, and where.
type PurgeOptions struct {
	// Salt, if not empty, is the cache salt of the one tenant to purge.
	Salt string
	// Choice, if it names hosts, has only those purged.
	Choice Choice
	// Offline leaves running hosts alone.
	Offline bool
	// Progress, if set, hears every few seconds how many chunks a store has erased so far.
	Progress func(chunks int64)
}

// PurgeAndReport is Purge for running hosts too, and for one tenant. It writes to report
// what was and was not emptied, and fails if anything that it tried was not.
func PurgeAndReport(ctx context.Context, o Options, p PurgeOptions, report io.Writer) error {
	var replayed int64
	withPlugin := func(ctx context.Context, c config.Connector, use func(*connector.Plugin) error) error {
		opened := o
		opened.Config.Connector = c
		opened.Config.Connector.Required = true // A store that is down cannot be purged.
		if err := opened.withPlugin(ctx, use); err != nil || p.Salt != "" {
			return err
		}
		// What replays have left under this configuration goes too.
		opened.Config.Cache.Namespace = replayNamespace(o.Config.Cache.Namespace)
		return opened.withPlugin(ctx, func(plugin *connector.Plugin) error {
			purged, err := plugin.Purge(ctx, sdk.Tenant{})
			for _, tier := range purged.Tiers {
				replayed += tier.Before - tier.After
			}
			return err
		})
	}
	job := purge.Job{Config: o.Config, Salt: p.Salt, Choice: p.Choice, Offline: p.Offline, Progress: p.Progress, WithPlugin: withPlugin}
	err := job.Run(ctx, report)
	if replayed > 0 {
		fmt.Fprintf(report, "Purged namespace %q of its replays, which held %s.\n", o.Config.Cache.Namespace, humanize.IBytes(uint64(replayed)))
	}
	return err
}

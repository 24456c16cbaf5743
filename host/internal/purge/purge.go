// Package purge empties a namespace, or one tenant of it, and says what was and was not
// emptied. A running server must do that itself, since only it can reach its memory. The
// configured connector is opened here only if no server did.
package purge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/serve/api"
	"github.com/kvhost/kvhost/sdk"
)

// Job is one purge.
type Job struct {
	Config config.Config
	// Salt, if not empty, limits it to one tenant.
	Salt string
	// Servers are the URLs of those to purge. If there are none, the one at server.listen
	// is tried, unless Offline is set.
	Servers []string
	Offline bool
	// WithPlugin starts the configured connector for as long as use takes.
	WithPlugin func(ctx context.Context, use func(*connector.Plugin) error) error

	report strings.Builder
	// emptied is set once any connector was; shared, if other hosts may use its store.
	emptied, shared bool
}

// Run writes what was emptied to out. Its error says what should have been and was not.
func (j *Job) Run(ctx context.Context, out io.Writer) error {
	var err error
	for _, server := range j.Servers {
		_, failure := j.throughServer(ctx, server, "")
		err = errors.Join(err, failure)
	}
	if len(j.Servers) == 0 {
		err = j.asConfigured(ctx)
	}
	if j.shared {
		j.say("Not emptied: the memory of any other host that runs on this store. Name each with --server.")
	}
	if j.emptied && j.Salt != "" {
		j.say("Not emptied: any chunks without a tenant's label, which other engines and older versions of kvhost store.")
	}
	_, writeErr := io.WriteString(out, j.report.String())
	return errors.Join(err, writeErr)
}

func (j *Job) asConfigured(ctx context.Context) error {
	server := localURL(j.Config.Server.Listen)
	if server == "" || j.Offline {
		return j.directly(ctx)
	}
	// Some other server may have this address, and must not lose its store by mistake. But
	// the default connector names no store, so then whichever runs there is meant.
	digest := connector.StoreDigest(j.Config.Connector)
	if digest == connector.StoreDigest(config.Default().Connector) {
		digest = ""
	}
	reached, err := j.throughServer(ctx, server, digest)
	refusal, _ := errors.AsType[*refusal](err)
	switch {
	case reached || ctx.Err() != nil:
		return err
	case isNobodyThere(err):
		j.say("No server is running at %s.", server)
		err = nil
	case refusal != nil && refusal.code == api.CodeOtherNamespace:
		j.say("The server at %s was left alone: %v.", server, refusal)
		err = nil
	case refusal != nil && refusal.code == api.CodeOtherConnector:
		err = fmt.Errorf("%w; use --server %s to purge it all the same, or --offline to leave it alone", err, server)
	default:
		err = fmt.Errorf("%w; use --offline to leave it alone", err)
	}
	return errors.Join(err, j.directly(ctx))
}

// throughServer reports whether the server took the purge on, if only in part.
func (j *Job) throughServer(ctx context.Context, server, storeDigest string) (reached bool, err error) {
	request := api.PurgeRequest{Salt: j.Salt, Namespace: j.Config.Cache.Namespace, StoreDigest: storeDigest}
	reply, err := post(ctx, server, j.Config.Server, request)
	if err != nil {
		return false, fmt.Errorf("the server at %s was not purged: %w", server, err)
	}
	j.say("Emptied the whole prefix cache of the server at %s.", server)
	if reply.Error != nil {
		err = reply.Error
	}
	if reply.Connector.ID == "" {
		return true, err
	}
	return true, j.record(*reply.Connector, " in the server at "+server, err)
}

func (j *Job) directly(ctx context.Context) error {
	if !j.Config.Connector.Enabled() {
		j.say("No connector is configured, so there is nothing to purge.")
		return nil
	}
	return j.WithPlugin(ctx, func(plugin *connector.Plugin) error {
		purged, err := plugin.Purge(ctx, j.tenant())
		if purged.Private {
			return fmt.Errorf("nothing was purged: connector %q keeps chunks only inside a running host; name that with --server", purged.ID)
		}
		return j.record(purged, "", err)
	})
}

func (j *Job) record(purged connector.Purged, where string, err error) error {
	what := fmt.Sprintf("namespace %q of connector %q%s", j.Config.Cache.Namespace, purged.ID, where)
	if j.Salt != "" {
		what = fmt.Sprintf("tenant %v from %s", j.tenant(), what)
	}
	var tiers []string
	for _, tier := range purged.Tiers {
		// The memory of a connector that was opened just now is nobody's cache.
		if where != "" || tier.Before > 0 {
			tiers = append(tiers, fmt.Sprintf("  %q held %s, and now holds %s.", tier.Name, size(tier.Before), size(tier.After)))
		}
	}
	switch {
	case err == nil:
		j.say("Purged %s.", what)
	case len(tiers) > 0:
		j.say("Tried to purge %s.", what)
	}
	for _, line := range tiers {
		j.say("%s", line)
	}
	if err != nil {
		return fmt.Errorf("could not purge %s: %w", what, err)
	}
	j.emptied = true
	j.shared = j.shared || !purged.Private
	return nil
}

func (j *Job) tenant() sdk.Tenant { return kv.TenantOf(j.Config.Cache, j.Salt) }

func (j *Job) say(format string, values ...any) { fmt.Fprintf(&j.report, format+"\n", values...) }

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

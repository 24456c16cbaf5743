// Package purge empties a namespace, or one tenant of it, and says what was and was not
// emptied. A running host must do that itself, since only it can reach its memory. A store
// is opened here only if no host has purged it.
package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/core/kv"
)

// Job is one purge.
type Job struct {
	Config config.Config
	// Salt, if not empty, limits it to one tenant.
	Salt string
	// Choice, if it names hosts, has those purged whatever their connector, and nothing else.
	Choice control.Choice
	// Offline leaves running hosts alone.
	Offline bool
	// Progress, if set, hears every few seconds how many chunks a store has erased so far.
	Progress func(chunks int64)
	// WithPlugin starts a connector for as long as use takes.
	WithPlugin func(ctx context.Context, c config.Connector, use func(*connector.Plugin) error) error

	report report
	// reached is set once a host has taken the purge on. directories and digests are those of such hosts.
	reached              bool
	directories, digests []string
}

// Run writes what was emptied to out. Its error says what should have been and was not.
func (j *Job) Run(ctx context.Context, out io.Writer) (err error) {
	if j.Choice.Named() {
		err = j.namedHosts(ctx)
	} else {
		err = j.asConfigured(ctx)
	}
	_, writeErr := io.WriteString(out, j.report.String())
	return errors.Join(err, writeErr)
}

func (j *Job) namedHosts(ctx context.Context) error {
	hosts, err := j.Choice.Hosts(j.Config.Server)
	for _, host := range hosts {
		err = errors.Join(err, j.through(ctx, host, j.request()))
	}
	return err
}

func (j *Job) request() control.PurgeRequest {
	return control.PurgeRequest{Salt: j.Salt, Namespace: j.Config.Cache.Namespace}
}

// namesNoStore reports whether the connector has its default settings. Then every host is meant.
func (j *Job) namesNoStore() bool {
	return connector.StoreDigest(j.Config.Connector) == connector.StoreDigest(config.Default().Connector)
}

func (j *Job) asConfigured(ctx context.Context) error {
	if !j.Config.Connector.Enabled() {
		j.report.say("No connector is configured, so there is nothing to purge.")
		return nil
	}
	store := j.store()
	directories := connector.Directories(store)
	err := j.runningHosts(ctx, directories)
	// A host that has only memory says nothing about a directory.
	left := slices.DeleteFunc(directories, func(dir string) bool { return slices.Contains(j.directories, dir) })
	if j.reached && len(left) == 0 && j.coversOtherStores() {
		return err
	}
	if ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	for _, dir := range left {
		if _, missing := os.Stat(dir); missing != nil {
			return errors.Join(err, fmt.Errorf("nothing was purged in connector %q: %w; check its disk.path", store.ID, missing))
		}
	}
	return errors.Join(err, j.directly(ctx, store))
}

// coversOtherStores reports whether the hosts that were reached have what the configured
// connector keeps outside its directories. One that only shares a disk may lack its bucket.
func (j *Job) coversOtherStores() bool {
	configured := j.Config.Connector
	if configured.Name == "offloading" || slices.Contains(j.digests, connector.StoreDigest(configured)) {
		return true
	}
	inEngine := j.engineDigest()
	return inEngine != "" && slices.Contains(j.digests, inEngine)
}

// engineDigest is that of what an engine makes of the configured connector, or "" if none can use it.
func (j *Job) engineDigest() string {
	inEngine, err := j.Config.Connector.AsTier()
	if err != nil {
		return ""
	}
	return connector.StoreDigest(inEngine)
}

// store returns the configured connector. Where that names no directory and no memory, it is
// what an engine makes of the same settings, if one has ever stored there.
func (j *Job) store() config.Connector {
	configured := j.Config.Connector
	inEngine, err := configured.AsTier()
	directories := connector.Directories(inEngine)
	if err != nil || len(connector.Directories(configured)) > 0 || len(directories) == 0 {
		return configured
	}
	if entries, _ := os.ReadDir(directories[0]); len(entries) == 0 {
		return configured
	}
	return inEngine
}

// runningHosts purges this user's hosts that are on the configured store, and the server at server.listen.
func (j *Job) runningHosts(ctx context.Context, directories []string) error {
	hosts, err := control.Local()
	request := j.request()
	if !j.namesNoStore() {
		request.StoreDigest = connector.StoreDigest(j.Config.Connector)
	}
	local := request
	local.Directories = directories
	if request.StoreDigest != "" {
		local.EngineDigest = j.engineDigest()
	}
	listen := localAddress(j.Config.Server.Listen)
	for _, host := range hosts {
		status, _ := host.Status(ctx) // If it does not answer, the purge will say so.
		if localAddress(status.Listen) == listen {
			listen = ""
		}
		if !j.Offline {
			err = errors.Join(err, j.ifMeant(ctx, host, local))
		} else if status.Namespace == request.Namespace {
			j.report.caveat("the memory of %v, because of --offline.", host)
		}
	}
	// The default address is also vLLM's, so it is only a last resort.
	isDefault := j.Config.Server.Listen == config.Default().Server.Listen
	if j.Offline || isDefault && len(hosts) > 0 {
		return err
	}
	if listen != "" {
		server := control.Remote("http://"+listen, j.Config.Server)
		failure := server.Recognise(ctx)
		if failure == nil {
			failure = j.ifMeant(ctx, server, request)
		} else {
			failure = fmt.Errorf("%v was not purged: %w; use --offline to leave it alone", server, failure)
		}
		if !errors.Is(failure, syscall.ECONNREFUSED) {
			return errors.Join(err, failure)
		}
	}
	if len(hosts) == 0 && err == nil {
		j.report.say("Found no running host of this user in %s. If one runs elsewhere, its memory is not emptied: %s.",
			strings.Join(control.Directories(), " or "), control.HowToReach)
	}
	return err
}

// localAddress returns where a server with this listen address is found, or "" if its port is random.
func localAddress(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	if err != nil || port == "0" {
		return ""
	}
	if host == "" || host == "localhost" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// ifMeant purges a host that nobody has named, which must not lose another store by mistake.
func (j *Job) ifMeant(ctx context.Context, host control.Client, request control.PurgeRequest) error {
	err := j.through(ctx, host, request)
	refusal, refused := errors.AsType[*control.Error](err)
	// offloading has no store but its directory, which this user's hosts have compared.
	surelyOther := j.Config.Connector.Name == "offloading" && len(request.Directories) > 0
	switch {
	case err == nil || refused && refusal.Code == control.CodePurgeFailed:
		return err
	case refused && (refusal.Code == control.CodeOtherNamespace || refusal.Code == control.CodeOtherConnector && surelyOther):
		j.report.say("Left %v alone: %v.", host, refusal)
		return nil
	case refused && (refusal.Code == control.CodeOtherConnector || refusal.Code == control.CodeOtherStores):
		return fmt.Errorf("%w; use %s to purge it all the same, or --offline to leave it alone", err, host.Flag())
	}
	return fmt.Errorf("%w; use --offline to leave it alone", err)
}

func (j *Job) through(ctx context.Context, host control.Client, request control.PurgeRequest) error {
	before, err := host.Status(ctx)
	if errors.Is(err, control.ErrSilent) {
		// A purge has no deadline, so it would wait for ever.
		return fmt.Errorf("%v was not purged: %w", host, err)
	}
	stop := j.followProgress(ctx, func(ctx context.Context) int64 {
		now, _ := host.Status(ctx)
		if now.Connector == nil || before.Connector == nil {
			return 0
		}
		return now.Connector.ErasedChunks - before.Connector.ErasedChunks
	})
	reply, err := host.Purge(ctx, request)
	stop()
	if err != nil {
		return fmt.Errorf("%v was not purged: %w", host, err)
	}
	j.reached = true
	j.directories = append(j.directories, reply.Directories...)
	j.digests = append(j.digests, reply.StoreDigest)
	if reply.KeptBy == "" {
		j.report.say("Emptied the whole prefix cache of %v.", host)
	} else {
		j.report.engineKeeps(reply.KeptBy, host)
	}
	if reply.Error != nil {
		err = reply.Error
	}
	if reply.Connector.ID == "" {
		return err
	}
	// A running host has not counted what others wrote to a store that it shares.
	return j.report.purged(j.what(reply.Tenant, reply.Connector.ID)+" in "+host.String(), *reply.Connector, reply.Connector.Private, err)
}

func (j *Job) directly(ctx context.Context, store config.Connector) error {
	return j.WithPlugin(ctx, store, func(plugin *connector.Plugin) error {
		tenant := kv.TenantOf(j.Config.Cache, j.Salt)
		stop := j.followProgress(ctx, plugin.Erased)
		purged, err := plugin.Purge(ctx, tenant)
		stop()
		if purged.Private {
			return fmt.Errorf("nothing was purged: connector %q keeps chunks only inside a running host, and none was reached", purged.ID)
		}
		what := j.what(tenant.String(), purged.ID)
		if directories := connector.Directories(store); len(directories) > 0 {
			what += " in " + strings.Join(directories, ", ")
		}
		if j.Salt != "" && j.Config.Cache.Secret == "" && control.LastUsedWithSecret(store, j.Config.Cache.Namespace) {
			err = errors.Join(err, errors.New("the last host on it had a cache.secret, without which a salt names no chunk; "+
				"set KVHOST_CACHE_SECRET, or purge the whole namespace"))
		}
		// The memory of a connector that was opened just now is nobody's cache.
		purged.Tiers = slices.DeleteFunc(purged.Tiers, func(tier connector.PurgedTier) bool { return tier.Before == 0 })
		return j.report.purged(what, purged, store.Name == "offloading", err)
	})
}

func (j *Job) what(tenant, connectorID string) string {
	what := fmt.Sprintf("namespace %q of connector %q", j.Config.Cache.Namespace, connectorID)
	if j.Salt != "" {
		return fmt.Sprintf("tenant %s from %s", tenant, what)
	}
	return what
}

package connector

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// Purged says what a purge did in one connector.
type Purged struct {
	// ID is empty if there is no connector.
	ID string `json:"id"`
	// Private is set if the store ends with its process, and no other host sees it.
	Private bool `json:"private"`
	// Tiers are those that count their bytes.
	Tiers []PurgedTier `json:"tiers"`
}

// PurgedTier is the bytes that a tier held in the namespace, of all tenants.
type PurgedTier struct {
	Name   string `json:"name"`
	Before int64  `json:"bytes_before"`
	After  int64  `json:"bytes_after"`
}

// Purge drops a tenant's chunks or, for the zero tenant, the whole namespace. The report
// is good even with an error, since a part may have been emptied.
func (p *Plugin) Purge(ctx context.Context, tenant sdk.Tenant) (Purged, error) {
	traits := p.Traits()
	report := Purged{ID: p.Spec().ID, Private: !traits.Persistent && !traits.Shared, Tiers: []PurgedTier{}}
	switch {
	case tenant.IsZero() && !p.Supports(client.OpReset):
		return report, errors.New("it has no reset; empty its store by hand, or change cache.namespace")
	case !tenant.IsZero() && !p.Supports(client.OpDropTenant):
		return report, errors.New("it cannot tell tenants apart; purge the whole namespace")
	}

	err := p.Flush(ctx)
	before := p.heldBytes(ctx)
	if tenant.IsZero() {
		err = errors.Join(err, p.Reset(ctx))
	} else {
		err = errors.Join(err, p.DropTenant(ctx, tenant))
	}
	after := p.heldBytes(ctx)
	for _, was := range before {
		for _, is := range after {
			if is.Source == was.Source {
				report.Tiers = append(report.Tiers, PurgedTier{Name: was.Source, Before: was.Value, After: is.Value})
			}
		}
	}
	return report, err
}

// heldBytes returns the figure "bytes" of each tier that has one.
func (p *Plugin) heldBytes(ctx context.Context) (held []sdk.Stat) {
	// A frozen connector is killed here, rather than holding up a purge that has no deadline.
	ctx, cancel := context.WithTimeout(ctx, p.Spec().StartTimeout)
	defer cancel()
	stats, _ := p.Stats(ctx) // A purge works without them.
	for _, stat := range stats {
		if stat.Name == "bytes" && stat.Gauge && stat.Tenant.IsZero() && len(held) < mostStats {
			held = append(held, stat)
		}
	}
	return held
}

// Erased returns how many chunks the connector says that its purges have removed so far.
func (p *Plugin) Erased(ctx context.Context) int64 {
	counted := make(chan int64, 1)
	go func() {
		// Cancelling could get a connector killed whose Stats waits for its purge.
		stats, _ := p.Stats(context.WithoutCancel(ctx))
		counted <- ErasedChunks(stats)
	}()
	select {
	case chunks := <-counted:
		return chunks
	case <-ctx.Done():
		return 0
	}
}

// ErasedChunks sums that figure over a connector's stores.
func ErasedChunks(stats []sdk.Stat) (chunks int64) {
	for _, stat := range stats {
		if stat.Name == sdk.StatErasedChunks {
			chunks += stat.Value
		}
	}
	return chunks
}

// StoreDigest is the same for two configurations that surely name the same store.
func StoreDigest(c config.Connector) string {
	if len(c.Options) == 0 {
		c.Dir = ""
	}
	text, _ := json.Marshal([]any{c.Name, c.Path, c.Attach, c.Args, c.Env, c.Options, c.Dir}) // The connector gets them as JSON too.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// Directories returns the real paths of a connector's disk tiers, and of its children's.
// They show that two configurations share a store, whatever else differs.
func Directories(c config.Connector) (dirs []string) {
	var search func(value any)
	search = func(value any) {
		switch value := value.(type) {
		case []any:
			for _, child := range value {
				search(child)
			}
		case map[string]any:
			disk, _ := value["disk"].(map[string]any)
			if path, _ := disk["path"].(string); path != "" {
				dirs = append(dirs, realPath(c.Dir, path))
			}
			for _, child := range value {
				search(child)
			}
		}
	}
	search(c.Options)
	slices.Sort(dirs)
	return dirs
}

func realPath(base, path string) string {
	if !filepath.IsAbs(path) {
		path, _ = filepath.Abs(filepath.Join(base, path))
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

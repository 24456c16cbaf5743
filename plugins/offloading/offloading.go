// Package offloading is the built-in connector that keeps chunks on this
// machine: in memory, on disk, or in memory with a disk behind it.
package offloading

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"time"

	"github.com/kvhost/kvhost/plugins/internal/memory"
	"github.com/kvhost/kvhost/plugins/internal/tenants"
	"github.com/kvhost/kvhost/plugins/offloading/internal/disk"
	"github.com/kvhost/kvhost/plugins/offloading/internal/vfs"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/machine"
)

// Plugin returns the offloading connector.
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("offloading", "Keeps chunks in this machine's memory and on its disk.", defaults, open)
}

type options struct {
	Memory         sdk.Size      `json:"memory" doc:"size of the memory tier; 0 for disk only"`
	MemoryChunks   uint32        `json:"memory_chunks" doc:"size of the memory tier in chunks, instead of memory"`
	Eviction       string        `json:"eviction" oneof:"adaptive lru arc" doc:"how each tier chooses what to drop"`
	StoreThreshold uint16        `json:"store_threshold" doc:"how many requests must have had a chunk before it is kept"`
	TTL            time.Duration `json:"ttl" doc:"how long a chunk is kept after its last use; 0 for as long as there is room"`
	TenantShare    float64       `json:"tenant_share" doc:"a full tier evicts first from a tenant that has more of it than this, from 0 to 1"`
	Disk           diskOptions   `json:"disk"`
}

type diskOptions struct {
	Path          sdk.Path `json:"path" doc:"directory of the disk tier; without it there is none"`
	Size          sdk.Size `json:"size" doc:"most that one namespace keeps in the directory, over all hosts"`
	Direct        bool     `json:"direct" doc:"read and write large chunks past the page cache, where the file system can"`
	SizeMayNotFit bool     `json:"size_may_not_fit" doc:"do not warn if the volume has less room than size"`
}

var defaults = options{Memory: 1 << 30, Eviction: "adaptive", StoreThreshold: 1, TenantShare: 1, Disk: diskOptions{Size: 10 << 30}}

const (
	// concurrency is how many loads and stores run at once.
	concurrency = 4
	// readersPerLoad is how many files one load reads at once, unless they are slow to come.
	readersPerLoad = 4
)

func open(_ context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	return openOn(nil, env, o)
}

// openOn puts the disk tier on the given file system; nil is the machine's.
func openOn(files vfs.FS, env sdk.Env, o options) (sdk.Connector, error) {
	env.MaxValueBytes = max(env.MaxValueBytes, 1)
	if err := errors.Join(o.checkMemory(env), o.checkDisk(env), o.checkShare()); err != nil {
		return nil, err
	}
	shares := tenants.Shares{Enforced: o.TenantShare < 1, Each: o.TenantShare}
	c := &connector{backlog: &backlog{}, lookupTimeout: env.LookupTimeout / 2, ttl: o.TTL, inUse: make(chan struct{})}
	c.noteUse = sync.OnceFunc(func() { close(c.inUse) })
	c.requests = newRequests(int(o.StoreThreshold), c.visit)
	if setting, bytes := o.memoryAsked(env); bytes > 0 {
		if o.Disk.Path != "" {
			c.backlog.limit = min(int(bytes)/backlogShare, maxBacklogBytes)
		}
		var err error
		c.memory, err = memory.New(memory.Config{
			Bytes: int(o.Memory), Chunks: int(o.MemoryChunks), MaxValueBytes: env.MaxValueBytes, Eviction: o.Eviction,
			Notify: env.Notify,
			TTL:    o.TTL, Shares: shares,
			// Twice what can be pinned, to allow for rounding. It is touched only if needed.
			SpareBytes: 2 * (c.backlog.limit + concurrency*(env.MaxValueBytes+os.Getpagesize())),
		})
		if err != nil {
			return nil, fmt.Errorf("%s could not be reserved: %w; lower it, or raise ulimit -v", setting, err)
		}
	}
	if o.Disk.Path == "" {
		c.stopSweeps = c.startSweeps()
		return c, nil
	}
	var err error
	c.disk, err = disk.Open(disk.Config{
		Path: string(o.Disk.Path), Namespace: env.Namespace, Bytes: int64(o.Disk.Size), Direct: o.Disk.Direct, MayNotFit: o.Disk.SizeMayNotFit,
		Eviction: o.Eviction, Logger: env.Logger, Notify: env.Notify,
		TTL: o.TTL, Shares: shares, ReadOnly: !env.Role.Stores(), FS: files,
	})
	c.stopSweeps = c.startSweeps()
	// A path that is wrong at the first start is a mistake to fix. Any other error is
	// a fault, which shows in the tier's health and must not cost the memory tier as well.
	if errors.Is(err, disk.ErrUnusable) && env.Generation == 0 {
		return nil, errors.Join(fmt.Errorf("disk.path: %q %w; create it, or name another", o.Disk.Path, err), c.Close())
	}
	return flushing{c}, nil
}

// memoryAsked returns the size of the memory tier, and the setting behind it as
// the start of a sentence.
func (o options) memoryAsked(env sdk.Env) (setting string, bytes float64) {
	if o.MemoryChunks == 0 {
		return "memory: " + roughly(float64(o.Memory)), float64(o.Memory)
	}
	bytes = float64(o.MemoryChunks) * float64(env.MaxValueBytes)
	return fmt.Sprintf("memory_chunks: %s, for %d chunks of %d bytes,", roughly(bytes), o.MemoryChunks, env.MaxValueBytes), bytes
}

func (o options) checkMemory(env sdk.Env) error {
	if o.MemoryChunks > 0 && o.Memory != defaults.Memory {
		env.Logger.Warn("memory is ignored, because memory_chunks is set", "memory", o.Memory.String())
	}
	setting, asked := o.memoryAsked(env)
	available, limitedBy := machine.AvailableMemory()
	switch {
	case asked == 0 && o.Disk.Path == "":
		return errors.New("memory: is 0 and there is no disk.path, so nothing could be kept; set one of them")
	case asked > float64(available) && env.Generation != 0:
		// It fitted at the start, and is taken only as the tier fills. A refusal would cost the disk too.
		env.Logger.Warn(fmt.Sprintf("%s is more than the %s available just now %s", setting, roughly(float64(available)), limitedBy))
	case asked > float64(available):
		return fmt.Errorf("%s is more than the %s available %s; lower it, and keep the rest on disk with disk.path",
			setting, roughly(float64(available)), limitedBy)
	case asked > 0 && asked < float64(env.MaxValueBytes):
		return tooSmall(setting, int64(env.MaxValueBytes))
	}
	return nil
}

func (o options) checkDisk(env sdk.Env) error {
	if o.Disk.Path == "" {
		if o.Disk.Size != defaults.Disk.Size {
			return errors.New("disk.path: is missing; name a directory, or remove disk.size")
		}
		return nil
	}
	if need := disk.Footprint(env.Namespace, env.MaxValueBytes); int64(o.Disk.Size) < need {
		return tooSmall("disk.size: "+roughly(float64(o.Disk.Size)), need)
	}
	return nil
}

func (o options) checkShare() error {
	if o.TenantShare < 0 || o.TenantShare > 1 {
		return fmt.Errorf("tenant_share: %v is not a fraction; write a number from 0 to 1, such as 0.25 for a quarter", o.TenantShare)
	}
	return nil
}

func tooSmall(setting string, need int64) error {
	return fmt.Errorf("%s cannot hold one chunk, which takes %d bytes; raise it, or lower cache.chunk_tokens", setting, need)
}

// roughly spells a number of bytes for a reader.
func roughly(bytes float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; bytes >= 1024 && len(units) > 1; bytes /= 1024 {
		units = units[1:]
	}
	return fmt.Sprint(math.Round(bytes*100)/100, units[0])
}

package conformance_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// remote is a right connector as a storage vendor would first write it: on the SDK,
// one key after another, with a round trip for each. A directory stands for the store.
// Its steps are fields, so that an ordinary bug can be planted in each.
type remote struct {
	remoteOptions
	env    sdk.Env
	folder string
	// labels has an empty file for each tenant's chunk, named by both.
	labels    string
	openError error

	roundTrip func(ctx context.Context) error
	has       func(key sdk.Key) bool
	read      func(file io.Reader, slot []byte) error
	write     func(key sdk.Key, slot []byte) error
	// transfer runs one key's load or store.
	transfer func(ctx context.Context, work func(context.Context) error) error
	list     func() ([]string, error)
	// tenantOf gives the label that a chunk is stored under.
	tenantOf func(chunk sdk.Chunk) sdk.Tenant
	onStore  func(chunks []sdk.Chunk)
	onRemove func(path string)

	mu sync.Mutex
	// held keeps what a bug leaks from the garbage collector.
	held []any
}

type remoteOptions struct {
	Dir     string        `json:"dir"`
	Token   string        `json:"token" secret:"true"`
	Latency time.Duration `json:"latency"`
}

// remoteVariable makes the test binary serve the remote connector, with the named bug if there is one.
const remoteVariable = "CONFORMANCE_TEST_REMOTE"

func remoteSpec(bug, dir string, latency time.Duration) sdk.Spec {
	return sdk.Spec{Env: map[string]string{remoteVariable: bug}, Options: map[string]any{"dir": dir, "latency": latency.String()}}
}

func remotePlugin(bug string) sdk.Plugin {
	return sdk.NewPlugin("remote", "", remoteOptions{}, func(_ context.Context, env sdk.Env, o remoteOptions) (sdk.Connector, error) {
		r := &remote{remoteOptions: o, env: env, folder: filepath.Join(o.Dir, fmt.Sprintf("%x", sha256.Sum256([]byte(env.Namespace))))}
		r.labels = filepath.Join(o.Dir, "labels", filepath.Base(r.folder))
		r.openError = errDown
		r.roundTrip = r.wait
		r.has = r.exists
		r.read = readAll
		r.write = r.replace
		r.transfer = func(ctx context.Context, work func(context.Context) error) error { return work(ctx) }
		r.list = func() ([]string, error) { return filepath.Glob(filepath.Join(r.folder, "*")) }
		r.tenantOf = func(chunk sdk.Chunk) sdk.Tenant { return chunk.Tenant }
		r.onRemove = func(string) {}
		r.onStore = func([]sdk.Chunk) {}
		if bug == killsItsClient {
			r.killClientToCancel()
		}
		if bug == keepsSegments {
			r.keepSegmentsOpen()
		}
		for _, b := range remoteBugs {
			if b.name == bug {
				b.plant(r)
			}
		}
		if r.down() {
			return nil, r.openError
		}
		return r, errors.Join(os.MkdirAll(r.folder, 0o700), os.MkdirAll(r.labels, 0o700))
	})
}

// killsItsClient is no bug: some clients cannot be interrupted in any other way.
const killsItsClient = "kills its client to cancel"

func (r *remote) killClientToCancel() {
	var killed atomic.Bool
	r.roundTrip = func(ctx context.Context) error {
		if killed.Load() || r.wait(ctx) != nil {
			killed.Store(true)
			return errors.New("the client is restarting")
		}
		return nil
	}
}

// keepsSegments is no bug either: a log has a file open for each part of its capacity that it has used.
const keepsSegments = "keeps its segments open"

func (r *remote) keepSegmentsOpen() {
	const segment = 4 << 20
	var written atomic.Int64
	r.write = func(key sdk.Key, slot []byte) error {
		if end := written.Add(int64(len(slot))); end%segment < int64(len(slot)) {
			r.leakFile()
		}
		return r.replace(key, slot)
	}
}

func (r *remote) hold(leaked any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = append(r.held, leaked)
}

func (r *remote) leakFile() {
	file, _ := os.Open(r.Dir)
	r.hold(file)
}

var errDown = fmt.Errorf("%w: connection refused", sdk.ErrUnavailable)

// downFile is in the store's directory during an outage, and bootFile grows at each start of the store.
const downFile, bootFile = "down", "boots"

func (r *remote) down() bool {
	_, err := os.Stat(filepath.Join(r.Dir, downFile))
	return err == nil
}

func (r *remote) wait(ctx context.Context) error {
	if r.down() {
		return errDown
	}
	select {
	case <-time.After(r.Latency):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (r *remote) path(key sdk.Key) string { return filepath.Join(r.folder, key.String()) }

func (r *remote) exists(key sdk.Key) bool {
	_, err := os.Stat(r.path(key))
	return err == nil
}

func readAll(file io.Reader, slot []byte) error {
	_, err := io.ReadFull(file, slot)
	return err
}

func (r *remote) replace(key sdk.Key, value []byte) error {
	file, err := os.CreateTemp(r.Dir, "partial")
	if err != nil {
		return err
	}
	_, err = file.Write(value)
	return errors.Join(err, file.Close(), os.Rename(file.Name(), r.path(key)))
}

func (r *remote) remove(path string) {
	r.onRemove(path)
	_ = os.Remove(path)
}

func (r *remote) Traits() sdk.Traits { return sdk.Traits{Persistent: true, Shared: true} }

func (r *remote) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, chunk := range chunks {
		if err := r.roundTrip(ctx); err != nil {
			return nil, err
		}
		outcomes[i] = sdk.Miss
		if r.has(chunk.Key) {
			outcomes[i] = sdk.Hit
		}
	}
	return outcomes, nil
}

func (r *remote) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	results := make([]sdk.Result, len(chunks))
	for i, chunk := range chunks {
		err := r.transfer(ctx, func(ctx context.Context) error {
			if err := r.roundTrip(ctx); err != nil {
				return err
			}
			file, err := os.Open(r.path(chunk.Key))
			if err != nil {
				return err
			}
			defer file.Close()
			return r.read(file, chunk.Value)
		})
		switch {
		case err == nil:
			results[i].Outcome = sdk.Loaded
		case errors.Is(err, fs.ErrNotExist):
			results[i].Outcome = sdk.Missing
		case errors.Is(err, io.ErrUnexpectedEOF):
			results[i].Outcome = sdk.FailChunk(ctx, chunk.Key, err)
		default:
			return nil, err
		}
	}
	return results, nil
}

func (r *remote) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	r.onStore(chunks)
	for _, chunk := range chunks {
		err := r.transfer(ctx, func(ctx context.Context) error {
			if err := r.roundTrip(ctx); err != nil {
				return err
			}
			return errors.Join(r.label(chunk), r.write(chunk.Key, chunk.Value))
		})
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (r *remote) Delete(ctx context.Context, keys []sdk.Key) error {
	for _, key := range keys {
		if err := r.roundTrip(ctx); err != nil {
			return err
		}
		r.remove(r.path(key))
	}
	return nil
}

// label is written before the value and never removed, so no race or crash leaves a chunk without one.
func (r *remote) label(chunk sdk.Chunk) error {
	if tenant := r.tenantOf(chunk); !tenant.IsZero() {
		return os.WriteFile(filepath.Join(r.labels, tenant.String()+"."+chunk.Key.String()), nil, 0o600)
	}
	return nil
}

func (r *remote) DropTenant(_ context.Context, tenant sdk.Tenant) error {
	labels, err := filepath.Glob(filepath.Join(r.labels, tenant.String()+".*"))
	for _, label := range labels {
		r.remove(filepath.Join(r.folder, filepath.Ext(label)[1:]))
	}
	return err
}

func (r *remote) Reset(context.Context) error {
	paths, err := r.list()
	for _, path := range paths {
		r.remove(path)
	}
	return err
}

package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// session is one process of the connector, with the memory for one size of chunk.
type session struct {
	Options
	spec    sdk.Spec
	env     sdk.Env
	window  *client.Window
	process *client.Process
	// stride is the distance between slots, and jobLength how many a job has.
	stride, jobLength int

	chunks []chunk
	// offered is set while the connector may hold the chunks' keys.
	offered bool
}

// chunk stands for blocks in a pool: it is stored from source, and loaded into destination.
type chunk struct {
	key                 sdk.Key
	source, destination []byte
	stored, loaded      bool
}

func openSession(ctx context.Context, spec sdk.Spec, env sdk.Env, o Options, size sdk.Size) (*session, error) {
	length, alignment := client.SlotFor(int(size))
	s := &session{
		Options: o, spec: spec, env: env,
		stride: (length + alignment - 1) / alignment * alignment, jobLength: o.chunksInJob(size),
	}
	var err error
	if s.window, err = client.NewWindow(o.Jobs * s.jobLength * s.stride); err != nil {
		return nil, fmt.Errorf("connector %q: %w", spec.ID, err)
	}
	s.env.Window, s.env.WindowPath, s.env.MaxValueBytes = s.window.Bytes(), s.window.Path(), length
	if s.process, err = client.Start(ctx, spec, s.env); err != nil {
		return nil, errors.Join(err, s.window.Close())
	}
	s.chunks = newChunks(o.chunksInRound(size), int(size))
	return s, nil
}

// newChunks makes bytes that no store can compress.
func newChunks(count, size int) []chunk {
	sources, destinations := make([]byte, count*size), make([]byte, count*size)
	_, _ = rand.NewChaCha8(randomKey()).Read(sources)
	chunks := make([]chunk, count)
	for i := range chunks {
		chunks[i] = chunk{source: sources[i*size:][:size], destination: destinations[i*size:][:size]}
	}
	return chunks
}

// call bounds one call by job_timeout. The client kills a connector that lets the
// cancellation pass, so nothing here waits for ever.
func (s *session) call(ctx context.Context, op client.Op, do func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, s.spec.JobTimeout)
	defer cancel()
	switch err := do(limited); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil:
		return nil
	case limited.Err() != nil:
		return fmt.Errorf("a %v did not end within %v; if the connector is only slow, raise connector.job_timeout", op, s.spec.JobTimeout)
	default:
		return fmt.Errorf("a %v failed: %w", op, err)
	}
}

// forget deletes the keys of the latest round.
func (s *session) forget(ctx context.Context) error {
	if !s.offered {
		return nil
	}
	for batch := range slices.Chunk(s.chunks, jobChunks) {
		keys := make([]sdk.Key, len(batch))
		for i := range batch {
			keys[i] = batch[i].key
		}
		if err := s.call(ctx, client.OpDelete, func(ctx context.Context) error { return s.process.Delete(ctx, keys) }); err != nil {
			return err
		}
	}
	s.offered = false
	return nil
}

// close tidies up and stops the connector, even after an interruption.
func (s *session) close() error {
	err := s.tidy(context.Background())
	if err != nil {
		err = fmt.Errorf("values may be left in namespace %q: %w", s.env.Namespace, err)
	}
	if s.process.Err() == nil {
		err = errors.Join(err, s.process.Stop())
	}
	<-s.process.Done()
	return errors.Join(err, s.window.Close())
}

func (s *session) tidy(ctx context.Context) error {
	if s.process.Err() != nil {
		if traits := s.process.Traits(); !traits.Persistent && !traits.Shared {
			return nil // Its values went with it.
		}
		<-s.process.Done()
		s.env.Generation++
		next, err := client.Start(ctx, s.spec, s.env)
		if err != nil {
			return err
		}
		s.process = next
	}
	if err := s.forget(ctx); err != nil {
		return err
	}
	// A reset also removes what the namespace itself takes, such as a directory.
	// The values are gone already, so a multi with a child that has none may fail it.
	if s.process.Supports(client.OpReset) {
		_ = s.call(ctx, client.OpReset, s.process.Reset)
	}
	return nil
}

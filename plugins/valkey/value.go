package valkey

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/kvhost/kvhost/sdk"
)

// tripBuffers hold the pieces of one round trip.
var tripBuffers = sync.Pool{New: func() any { return new([piecesPerTrip][pieceBytes]byte) }}

// draftTTL is how long an unfinished store outlives its last piece, if its host dies.
const draftTTL = time.Minute

// labelFields counts the fields of a chunk that are not pieces.
const labelFields = 4

// publish renames a finished draft, KEYS[1], to its chunk, KEYS[2]. ARGV has the number of
// fields that it must have, and its TTL in milliseconds or 0. It returns 0 if the server has
// evicted some of the draft.
const publish = `
if redis.call('HLEN', KEYS[1]) ~= tonumber(ARGV[1]) then
	redis.call('UNLINK', KEYS[1])
	return 0
end
if redis.call('TYPE', KEYS[2]).ok == 'hash' then
	redis.call('UNLINK', KEYS[1])
else
	redis.call('RENAME', KEYS[1], KEYS[2])
end
if ARGV[2] == '0' then
	redis.call('PERSIST', KEYS[2])
else
	redis.call('PEXPIRE', KEYS[2], ARGV[2])
end
return 1`

func (s *store) Put(ctx context.Context, key sdk.Key, value *io.SectionReader) error {
	id := rand.Text()
	// The braces put the draft on the same server of a cluster as the chunk.
	draft := keyPrefix + "draft:{" + nameOf(key) + "}:" + id
	err := s.put(ctx, draft, id, key, value)
	if err != nil {
		// If this fails too, the draft expires.
		s.client.Unlink(context.WithoutCancel(ctx), draft)
	}
	return err
}

func (s *store) put(ctx context.Context, draft, id string, key sdk.Key, value *io.SectionReader) error {
	buffers := tripBuffers.Get().(*[piecesPerTrip][pieceBytes]byte)
	defer tripBuffers.Put(buffers)
	pieces := int((value.Size() + pieceBytes - 1) / pieceBytes)

	pipeline := s.client.Pipeline()
	pipeline.HSet(ctx, draft, idField, id, piecesField, pieces, namespaceField, s.namespace, tenantField, sdk.TenantOf(ctx).String())
	pipeline.PExpire(ctx, draft, draftTTL)
	for piece := range pieces {
		if piece > 0 && piece%piecesPerTrip == 0 {
			if err := execute(ctx, pipeline); err != nil {
				return err
			}
		}
		buffer := buffers[piece%piecesPerTrip][:min(pieceBytes, value.Size()-int64(piece)*pieceBytes)]
		if _, err := io.ReadFull(value, buffer); err != nil {
			return err
		}
		pipeline.HSet(ctx, draft, piece, buffer)
		// Again, since a draft that was just evicted has come back without one.
		pipeline.PExpire(ctx, draft, draftTTL)
	}
	published := pipeline.Eval(ctx, publish, []string{draft, nameOf(key)}, labelFields+pieces, s.ttl.Milliseconds())
	if err := execute(ctx, pipeline); err != nil {
		return err
	}
	if whole, _ := published.Bool(); !whole {
		return sdk.ErrFull
	}
	return nil
}

func (s *store) Get(ctx context.Context, key sdk.Key, value io.Writer) (bool, error) {
	buffers := tripBuffers.Get().(*[piecesPerTrip][pieceBytes]byte)
	defer tripBuffers.Put(buffers)
	name := nameOf(key)
	var id string
	// The first trip learns how many pieces there are.
	for first, pieces := 0, piecesPerTrip; first < pieces; first += piecesPerTrip {
		pipeline := s.client.Pipeline()
		before := pipeline.HMGet(ctx, name, idField, piecesField)
		replies := make([]*redis.ZeroCopyStringCmd, min(piecesPerTrip, pieces-first))
		for i := range replies {
			replies[i] = redis.NewZeroCopyStringCmd(ctx, buffers[i][:], "hget", name, first+i)
			_ = pipeline.Process(ctx, replies[i])
		}
		after := pipeline.HGet(ctx, name, idField)
		if err := execute(ctx, pipeline); isString(err) && first == 0 {
			return s.getString(ctx, name, value)
		} else if err != nil {
			return false, err
		}

		if first == 0 {
			id, _ = before.Val()[0].(string)
			count, _ := before.Val()[1].(string)
			pieces, _ = strconv.Atoi(count)
		}
		if id == "" || after.Val() != id {
			return false, nil
		}
		// A piece that is lacking leaves the value short, and the SDK then removes it.
		for _, reply := range replies {
			if errors.Is(reply.Err(), redis.Nil) {
				return true, nil
			}
			if _, err := value.Write(reply.Bytes()); err != nil {
				return true, err
			}
		}
	}
	return true, nil
}

func isString(err error) bool { return redis.HasErrorPrefix(err, "WRONGTYPE") }

// getString reads a chunk that kvhost-connector-valkey stored, as one string without labels.
func (s *store) getString(ctx context.Context, name string, value io.Writer) (bool, error) {
	whole, err := s.client.Get(ctx, name).Bytes()
	if errors.Is(err, redis.Nil) {
		return false, nil
	} else if err != nil {
		return false, classify(err)
	}
	_, err = value.Write(whole)
	return true, err
}

package publisher

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/kvhost/kvhost/host/internal/core/kvevents"
	"github.com/kvhost/kvhost/host/internal/serve/publisher/zmtp"
)

// endOfReplay stands in the place of a sequence number.
const endOfReplay = math.MaxUint64

// OnSnapshotNeeded sets what a replay calls when it reaches back past the history. That
// must call KeepSnapshot before it returns, or fail.
func (p *Publisher) OnSnapshotNeeded(take func() error) { p.takeSnapshot.Store(&take) }

// KeepSnapshot takes events that amount to all that have been published. It must not run beside Publish.
func (p *Publisher) KeepSnapshot(events []kvevents.Event) {
	batch, _ := encodeBatch(events, time.Now(), math.MaxInt)
	p.history.keepSnapshot(batch)
}

// replay answers each request of a peer with the batches from the one that it names.
func (p *Publisher) replay(conn *zmtp.Conn) error {
	for {
		frames, err := conn.Receive()
		if err != nil {
			return err
		}
		if len(frames) != 2 || len(frames[1]) != 8 {
			return errors.New("a request for a replay must be an empty frame and a sequence number of 8 bytes")
		}
		if err := p.replayFrom(conn, binary.BigEndian.Uint64(frames[1])); err != nil {
			return err
		}
		if err := conn.Send(nil, nil, sequenceFrame(endOfReplay), nil); err != nil {
			return err
		}
	}
}

// replayFrom leaves no gap in the numbers, which llm-d takes for a failure. In the place
// of batches that are gone it sends empty ones, and a snapshot under the last of their numbers.
func (p *Publisher) replayFrom(conn *zmtp.Conn, wanted uint64) error {
	for end, _ := p.history.next(); wanted < end; wanted++ {
		sequence, batch := p.history.read(wanted, p.settings.BufferSteps)
		if sequence > wanted {
			var err error
			if sequence, batch, err = p.snapshot(); err != nil {
				return err
			}
			for empty := emptyBatch(); wanted < sequence; wanted++ {
				if err := conn.Send(nil, p.topic, sequenceFrame(wanted), empty); err != nil {
					return err
				}
			}
		}
		if err := conn.Send(nil, p.topic, sequenceFrame(sequence), batch); err != nil {
			return err
		}
	}
	return nil
}

// snapshot returns one that the history goes on from. Peers share it, and so cost the host one for each turn of the history.
func (p *Publisher) snapshot() (sequence uint64, batch []byte, err error) {
	for err == nil {
		if sequence, batch = p.history.readSnapshot(p.settings.BufferSteps); batch != nil {
			return sequence, batch, nil
		}
		take := p.takeSnapshot.Load()
		if take == nil {
			return 0, nil, errors.New("the host is not ready to replay that far")
		}
		err = (*take)()
	}
	return 0, nil, err
}

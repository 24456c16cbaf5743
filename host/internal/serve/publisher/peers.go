package publisher

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/kvhost/kvhost/host/internal/serve/publisher/zmtp"
)

// feed serves one subscriber, from the first batch after its subscription. Having only
// one topic, it goes on whatever else that subscribes to or cancels; a SUB socket filters too.
func (p *Publisher) feed(conn *zmtp.Conn) error {
	if err := p.awaitSubscription(conn); err != nil {
		return err
	}
	wanted, _ := p.history.next()
	p.subscribers.Add(1)
	defer p.subscribers.Add(-1)

	hungUp := make(chan error, 1)
	p.running.Go(func() {
		var err error
		for err == nil {
			_, err = conn.Receive()
		}
		hungUp <- err
	})
	for gaps, closing := uint(0), false; ; {
		next, grown := p.history.next()
		if wanted == next {
			if closing {
				return nil
			}
			select {
			case <-grown:
			case <-p.closing:
				closing = true
			case err := <-hungUp:
				return err
			}
			continue
		}
		sequence, batch := p.history.read(wanted, p.highWaterMark)
		if sequence > wanted {
			p.skipped.Add(int64(sequence - wanted))
			gaps++
			if bits.OnesCount(gaps) == 1 {
				p.logger.Warn("a subscriber fell behind, and missed events", "batches", sequence-wanted, "times", gaps)
			}
		}
		if err := conn.Send(p.topic, sequenceFrame(sequence), batch); err != nil {
			return err
		}
		wanted = sequence + 1
	}
}

// awaitSubscription waits for the byte 1 followed by a prefix of our topic.
func (p *Publisher) awaitSubscription(conn *zmtp.Conn) error {
	for {
		frames, err := conn.Receive()
		if err != nil {
			return err
		}
		if prefix, subscribes := bytes.CutPrefix(frames[0], []byte{1}); subscribes && bytes.HasPrefix(p.topic, prefix) {
			return nil
		}
	}
}

func sequenceFrame(sequence uint64) []byte { return binary.BigEndian.AppendUint64(nil, sequence) }

// Package zmtp speaks ZeroMQ's wire protocol, version 3.0 without security, on one
// connection: https://rfc.zeromq.org/spec/23/.
//
// The Go library for it allocates whatever length a peer claims, and lets one stalled
// peer hold up all the others. A server can afford neither.
package zmtp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"time"
)

// The flags of a frame.
const (
	flagMore = 1 << iota
	flagLong
	flagCommand
)

const (
	handshakeTimeout = 30 * time.Second
	mostFrames       = 16
)

// The greeting has a signature, the version, the mechanism's name, and padding.
var greeting = [64]byte{0: 0xff, 9: 0x7f, 10: 3, 12: 'N', 'U', 'L', 'L'}

// peers lists the types of socket that each type may talk to.
var peers = map[string][]string{
	"PUB":    {"SUB", "XSUB"},
	"SUB":    {"PUB", "XPUB"},
	"ROUTER": {"DEALER", "REQ", "ROUTER"},
	"DEALER": {"ROUTER"},
}

// Conn carries messages of one or more frames. One goroutine may Receive while another Sends.
type Conn struct {
	conn       net.Conn
	reader     *bufio.Reader
	frameLimit int
	writing    sync.Mutex
}

// Open shakes hands as a socket of the given type. It will take frames of up to frameLimit bytes.
func Open(conn net.Conn, socketType string, frameLimit int) (*Conn, error) {
	c := &Conn{conn: conn, reader: bufio.NewReader(conn), frameLimit: frameLimit}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	if err := c.greet(); err != nil {
		return nil, err
	}
	peer, err := c.exchangeTypes(socketType)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(peers[socketType], peer) {
		return nil, fmt.Errorf("a %.20q socket cannot talk to this %s; use a %s", peer, socketType, peers[socketType][0])
	}
	return c, conn.SetDeadline(time.Time{})
}

func (c *Conn) greet() error {
	if _, err := c.conn.Write(greeting[:]); err != nil {
		return err
	}
	var theirs [len(greeting)]byte
	if _, err := io.ReadFull(c.reader, theirs[:11]); err != nil {
		return err
	}
	if theirs[0] != greeting[0] || theirs[10] < greeting[10] {
		return errors.New("the peer does not speak version 3 of ZeroMQ's protocol")
	}
	if _, err := io.ReadFull(c.reader, theirs[11:]); err != nil {
		return err
	}
	if !bytes.Equal(theirs[12:32], greeting[12:32]) {
		return errors.New("the peer wants a security mechanism, and there is none")
	}
	return nil
}

const (
	readyCommand = "\x05READY"
	typeProperty = "Socket-Type"
)

// exchangeTypes sends and receives READY, whose properties each have a name after its
// length in one byte, and a value after its length in four.
func (c *Conn) exchangeTypes(own string) (peer string, err error) {
	ready := append([]byte(readyCommand), byte(len(typeProperty)))
	ready = append(ready, typeProperty...)
	ready = binary.BigEndian.AppendUint32(ready, uint32(len(own)))
	ready = append(ready, own...)
	if _, err := c.conn.Write(append(header(flagCommand, ready), ready...)); err != nil {
		return "", err
	}
	_, body, err := c.readFrame()
	if err != nil {
		return "", err
	}
	rest, isReady := bytes.CutPrefix(body, []byte(readyCommand))
	for isReady && len(rest) > 0 && len(rest) >= 1+int(rest[0])+4 {
		name := rest[1:][:rest[0]]
		length := binary.BigEndian.Uint32(rest[1+len(name):])
		rest = rest[1+len(name)+4:]
		if uint64(length) > uint64(len(rest)) {
			break
		}
		if bytes.EqualFold(name, []byte(typeProperty)) {
			return string(rest[:length]), nil
		}
		rest = rest[length:]
	}
	return "", errors.New("the peer did not say its type of socket")
}

// Send writes one message, and blocks for as long as the peer does not read.
func (c *Conn) Send(frames ...[]byte) error {
	buffers := make(net.Buffers, 0, 2*len(frames))
	for i, frame := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = flagMore
		}
		buffers = append(buffers, header(flags, frame), frame)
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := buffers.WriteTo(c.conn)
	return err
}

func header(flags byte, frame []byte) []byte {
	if len(frame) <= math.MaxUint8 {
		return []byte{flags, byte(len(frame))}
	}
	return binary.BigEndian.AppendUint64([]byte{flags | flagLong}, uint64(len(frame)))
}

// Receive returns the frames of the next message.
func (c *Conn) Receive() (frames [][]byte, err error) {
	for len(frames) < mostFrames {
		flags, frame, err := c.readFrame()
		if err != nil {
			return nil, err
		}
		if flags&flagCommand != 0 {
			if err := c.obey(frame); err != nil {
				return nil, err
			}
			continue
		}
		frames = append(frames, frame)
		if flags&flagMore == 0 {
			return frames, nil
		}
	}
	return nil, fmt.Errorf("a message has more than %d frames", mostFrames)
}

// obey answers a heartbeat, which libzmq sends whatever version we speak, and ignores
// other commands. A ping has two bytes of its own, and then those to send back.
func (c *Conn) obey(command []byte) error {
	ping, isPing := bytes.CutPrefix(command, []byte("\x04PING"))
	if !isPing || len(ping) < 2 {
		return nil
	}
	pong := append([]byte("\x04PONG"), ping[2:]...)
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.conn.Write(append(header(flagCommand, pong), pong...))
	return err
}

func (c *Conn) readFrame() (flags byte, frame []byte, err error) {
	if flags, err = c.reader.ReadByte(); err != nil {
		return 0, nil, err
	}
	var size [8]byte
	digits := size[7:]
	if flags&flagLong != 0 {
		digits = size[:]
	}
	if _, err = io.ReadFull(c.reader, digits); err != nil {
		return 0, nil, err
	}
	length := binary.BigEndian.Uint64(size[:])
	if length > uint64(c.frameLimit) {
		return 0, nil, fmt.Errorf("a frame of %d bytes is past the limit of %d", length, c.frameLimit)
	}
	frame = make([]byte, length)
	_, err = io.ReadFull(c.reader, frame)
	return flags, frame, err
}

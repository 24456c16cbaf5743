package conformance

import (
	"context"
	"errors"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/launch"
	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// session is a raw stream to one process. Unlike the client package it hides
// nothing that the connector sends, and none of its waits lacks a deadline.
type session struct {
	plugin *launch.Plugin
	window *window
	outbox *wire.Outbox[*pb.HostMessage]
	// inbox is closed when the stream has ended, for the reason in end.
	inbox  chan *pb.ConnectorMessage
	end    error
	hangUp context.CancelFunc
	closed bool
	// special marks a session that later cases cannot use.
	special   bool
	namespace string
	role      sdk.Role
	// holdings is nil unless it was asked for notices.
	holdings holdings
	// figures are the latest statistics.
	figures map[string]int64

	// sent describes every call so far, at its id less one.
	sent   []string
	open   map[uint64]*call
	chains uint64
}

var errTimeout = errors.New("nothing in time")

// newSession sends Open. The session is to be closed even if that fails.
func newSession(plugin *launch.Plugin, window *window, spec sdk.Spec, env sdk.Env) (*session, error) {
	ctx, hangUp := context.WithCancel(context.Background())
	s := &session{
		plugin: plugin, window: window, hangUp: hangUp, special: true, open: map[uint64]*call{},
		outbox: wire.NewOutbox[*pb.HostMessage](), inbox: make(chan *pb.ConnectorMessage),
	}
	s.namespace, s.role = env.Namespace, spec.Role
	if env.Notify != nil {
		s.holdings = holdings{}
	}
	env.Window = window.Bytes()
	env.WindowPath = plugin.WindowPath(window.Path())
	open, err := launch.EncodeOpen(spec, env)
	if err != nil {
		return s, err
	}
	s.outbox.Put(&pb.HostMessage{Message: &pb.HostMessage_Open{Open: open}})
	go func() {
		s.end = s.pump(ctx)
		close(s.inbox)
	}()
	return s, nil
}

func (s *session) pump(ctx context.Context) error {
	stream, err := s.plugin.Session(ctx)
	if err != nil {
		return err
	}
	go func() {
		// If sending fails, Recv says why.
		_ = s.outbox.Drain(func(messages []*pb.HostMessage) error {
			for _, message := range messages {
				if err := stream.Send(message); err != nil {
					return err
				}
			}
			return nil
		})
		_ = stream.CloseSend()
	}()
	for {
		message, err := stream.Recv()
		if err != nil {
			return err
		}
		select {
		case s.inbox <- message:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *session) newChain(chunks []*chunk) *pb.Chain {
	s.chains++
	return &pb.Chain{Id: s.chains, Runs: encodeRuns(chunks, nil)}
}

// receive returns io.EOF once the stream has ended well.
func (s *session) receive(ctx context.Context, deadline time.Time) (*pb.ConnectorMessage, error) {
	select {
	case message, ok := <-s.inbox:
		if !ok {
			return nil, s.end
		}
		return message, nil
	case <-time.After(time.Until(deadline)):
		return nil, errTimeout
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// drain closes the host's side and waits for the stream to end.
func (s *session) drain(ctx context.Context, timeout time.Duration) {
	s.outbox.Close()
	for deadline := time.Now().Add(timeout); ; {
		if _, err := s.receive(ctx, deadline); err != nil {
			return
		}
	}
}

// close kills the process.
func (s *session) close() {
	s.closed = true
	s.plugin.Kill()
	s.hangUp()
	s.outbox.Close()
}

package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/shm"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// This file opens a connector, and tells the host what it can do.

func (s *server) Session(stream pb.Connector_SessionServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	answer := func(opened *pb.Opened) error {
		return stream.Send(&pb.ConnectorMessage{Message: &pb.ConnectorMessage_Opened{Opened: opened}})
	}
	open := first.GetOpen()
	window, err := shm.Open(open.GetWindowPath(), int(open.GetWindowBytes()))
	if err != nil {
		return answer(&pb.Opened{Error: encodeError(fmt.Errorf("mapping the transfer window: %w", err))})
	}
	defer func() { _ = window.Close() }()

	session := &session{
		stream: stream, window: window.Bytes, logger: s.logger, timeouts: timeoutsOf(open),
		replies: wire.NewOutbox[*pb.Reply](), cancels: map[uint64]context.CancelFunc{},
	}
	var notify Notifier
	if open.GetWantNotices() {
		session.notices.wake = func() { session.replies.Put(nil) }
		notify = session.notices.put
	}
	var opened *pb.Opened
	err = session.guard(func() (err error) {
		if session.connector, err = s.open(stream.Context(), open, window, notify); err == nil {
			opened, err = declare(session.connector)
		}
		return err
	})
	if err != nil {
		return answer(&pb.Opened{Error: encodeError(err), StoreDown: isStoreDown(err)})
	}
	if !opened.Notices {
		// They would be those of a child, whose keys and sources may not be the connector's.
		session.notices.close()
	}
	if err = answer(opened); err == nil {
		err = session.serve(int(opened.Concurrency))
	}
	return errors.Join(err, session.guard(session.close))
}

func (s *server) open(ctx context.Context, open *pb.Open, window *shm.File, notify Notifier) (Connector, error) {
	var options map[string]any
	decoder := json.NewDecoder(strings.NewReader(open.GetOptionsJson()))
	decoder.UseNumber()
	if err := decoder.Decode(&options); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("options are not a JSON object: %w", err)
	}
	discovery := Discovery{Builtin: map[string][]string{}, Dirs: open.GetDiscovery().GetDirs()}
	for name, command := range open.GetDiscovery().GetBuiltin() {
		discovery.Builtin[name] = command.GetArgv()
	}
	return s.plugin.open(ctx, Env{
		Namespace:     open.GetNamespace(),
		Role:          Role(open.GetRole()),
		MaxValueBytes: int(open.GetMaxValueBytes()),
		Window:        window.Bytes,
		WindowPath:    window.Path(),
		LookupTimeout: time.Duration(open.GetLookupTimeoutMicros()) * time.Microsecond,
		JobTimeout:    time.Duration(open.GetJobTimeoutMicros()) * time.Microsecond,
		CancelGrace:   time.Duration(open.GetCancelGraceMicros()) * time.Microsecond,
		Generation:    open.GetGeneration(),
		Dir:           open.GetBaseDir(),
		Discovery:     discovery,
		Notify:        notify,
		Logger:        s.logger,
	}, options)
}

// declare puts a connector's optional interfaces into words, since a type
// assertion cannot cross a process.
func declare(c Connector) (*pb.Opened, error) {
	var traits Traits
	if declarer, ok := c.(TraitsDeclarer); ok {
		traits = declarer.Traits()
	}
	opened := &pb.Opened{
		Concurrency:      defaultConcurrency,
		OrderedBatches:   true,
		ExplainsFailures: true,
		CanStats:         answersStats(c),
		DeclinesStores:   traits.DeclinesStores,
		Persistent:       traits.Persistent,
		Shared:           traits.Shared,
		Notices:          traits.Notices,
		ReadsPeers:       traits.ReadsPeers,
		PeerAddress:      validText(traits.PeerAddress),
	}
	if traits.Concurrency > 0 {
		opened.Concurrency = uint32(traits.Concurrency)
	}
	_, opened.LookupSources = c.(Locator)
	_, resets := c.(Resetter)
	_, drops := c.(TenantDropper)
	opened.CanReset, opened.CanDropTenant = resets && !traits.CannotReset, drops && !traits.CannotDropTenant
	_, opened.CanFlush = c.(Flusher)
	for _, child := range traits.Children {
		text, err := json.Marshal(child)
		if err != nil {
			return nil, fmt.Errorf("a child's settings: %w", err)
		}
		opened.ChildrenJson = append(opened.ChildrenJson, string(text))
	}
	return opened, nil
}

package conformance_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"

	"github.com/kvhost/kvhost/sdk/internal/pb"
	"github.com/kvhost/kvhost/sdk/internal/shm"
	"github.com/kvhost/kvhost/sdk/internal/wire"
)

// reference is a right connector on the raw stream, with every optional call.
// Without the SDK in the way, a bug can be planted anywhere in it.
type reference struct {
	pb.UnimplementedConnectorServer
	versions    []int
	description *pb.Description
	opened      *pb.Opened
	refuse      func(key string, options map[string]any) string
	handlers    map[pb.Op]func(*job)
	onBatch     func(*pb.Batch)
	onHint      func(*pb.Chain)
	onClose     func() error
	// onNotice says whether a notice is sent.
	onNotice func(*pb.Notice) bool

	open   *pb.Open
	stream pb.Connector_SessionServer
	window []byte
	// file holds the values as of the last flush, if there is a directory.
	file   string
	values map[string][]byte
	// order lists keys by age, for eviction.
	order []string
	used  int
	calls int64
	// ordered is set during an ordered batch.
	ordered bool
	// notices go with the next reply.
	notices []*pb.Notice
}

const referenceCapacity = 16 << 20

// job is a call being answered.
type job struct {
	*pb.Call
	items     []item
	index     int // in its batch
	cancelled bool
	reply     *pb.Reply
}

type item struct {
	key  string
	slot []byte
}

func (j *job) answer(outcome pb.Outcome) { j.reply.Outcomes = append(j.reply.Outcomes, outcome) }

func newReference() *reference {
	r := &reference{
		versions:    []int{1},
		description: &pb.Description{Name: "reference", Options: []*pb.Option{{Name: "dir"}, {Name: "password", Secret: true}}},
		opened:      &pb.Opened{CanReset: true, CanFlush: true, CanStats: true, Notices: true},
		refuse:      func(key string, _ map[string]any) string { return key + ": unknown key" },
		onHint:      func(*pb.Chain) {},
		onNotice:    func(*pb.Notice) bool { return true },
		values:      map[string][]byte{},
	}
	r.handlers = map[pb.Op]func(*job){
		lookup: r.lookup, load: r.load, store: r.store, remove: r.remove, reset: r.reset, flush: r.flush, stats: r.stats,
	}
	r.onClose = func() error { r.flush(&job{reply: &pb.Reply{}}); return nil }
	r.addAdditions()
	r.addTenants()
	r.addExplanations()
	return r
}

const (
	lookup = pb.Op_OP_LOOKUP
	load   = pb.Op_OP_LOAD
	store  = pb.Op_OP_STORE
	remove = pb.Op_OP_DELETE
	reset  = pb.Op_OP_RESET
	flush  = pb.Op_OP_FLUSH
	stats  = pb.Op_OP_STATS
)

func (r *reference) serve() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake, VersionedPlugins: wire.Plugins(r, r.versions...),
		GRPCServer: wire.NewServer, Logger: hclog.NewNullLogger(),
	})
}

func (r *reference) Describe(context.Context, *pb.DescribeRequest) (*pb.Description, error) {
	return r.description, nil
}

func (r *reference) Session(stream pb.Connector_SessionServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	r.stream, r.open = stream, first.GetOpen()
	if err := r.configure(); err != nil {
		r.opened.Error = &pb.Error{Message: err.Error()}
	}
	if r.sendOpened(); r.opened.Error != nil {
		return nil
	}
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return r.onClose()
		} else if err != nil {
			return err
		}
		batch := message.GetBatch()
		r.onBatch(batch)
		for _, chain := range batch.Hints {
			r.onHint(chain)
		}
		for i, call := range batch.Calls {
			r.run(&job{Call: call, index: i, cancelled: slices.Contains(batch.Cancels, call.Id), reply: &pb.Reply{Id: call.Id}})
		}
	}
}

func (r *reference) configure() error {
	var options map[string]any
	if err := json.Unmarshal([]byte(r.open.OptionsJson), &options); err != nil {
		return err
	}
	for key := range options {
		if refusal := r.refuse(key, options); key != "dir" && key != "password" && refusal != "" {
			return errors.New(refusal)
		}
	}
	window, err := shm.Open(r.open.WindowPath, int(r.open.WindowBytes))
	if err != nil {
		return err
	}
	r.window = window.Bytes
	dir, _ := options["dir"].(string)
	// One without a directory stands for a cluster that its clients' memory makes up.
	if r.opened.Persistent, r.opened.Shared = dir != "", dir == ""; dir == "" {
		return nil
	}
	r.file = filepath.Join(dir, fmt.Sprintf("%x", r.open.Namespace))
	if len(r.open.Namespace) > 100 {
		r.file = filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256([]byte(r.open.Namespace))))
	}
	saved, err := os.ReadFile(r.file)
	if err != nil {
		return nil
	}
	var values map[string][]byte
	err = gob.NewDecoder(bytes.NewReader(saved)).Decode(&values)
	for key, value := range values {
		r.put(key, value)
	}
	return err
}

func (r *reference) run(j *job) {
	for _, run := range j.Runs {
		for i, key := range run.Keys {
			it := item{key: string(key)}
			if run.Slots != nil {
				it.slot = r.window[run.Slots[i].Offset:][:run.Slots[i].Length]
			}
			j.items = append(j.items, it)
		}
	}
	r.calls++
	if handle := r.handlers[j.Op]; handle != nil {
		handle(j)
	} else {
		j.reply.Error = &pb.Error{Message: "unknown op"}
	}
	if j.reply != nil {
		r.send(j.reply)
	}
}

// If sending fails, the next Recv ends the session.
func (r *reference) send(reply *pb.Reply) {
	replies := &pb.Replies{Replies: []*pb.Reply{reply}}
	if r.open.WantNotices {
		replies.Notices = r.notices
		r.notices = nil
	}
	_ = r.stream.Send(&pb.ConnectorMessage{Message: &pb.ConnectorMessage_Replies{Replies: replies}})
}

func (r *reference) sendOpened() {
	_ = r.stream.Send(&pb.ConnectorMessage{Message: &pb.ConnectorMessage_Opened{Opened: r.opened}})
}

func (r *reference) put(key string, value []byte) {
	r.drop(key)
	for r.used+len(value) > referenceCapacity && len(r.order) > 0 {
		r.drop(r.order[0])
	}
	r.values[key], r.order, r.used = value, append(r.order, key), r.used+len(value)
	r.notify(held, []byte(key))
}

func (r *reference) drop(key string) {
	if i := slices.Index(r.order, key); i >= 0 {
		r.order = slices.Delete(r.order, i, i+1)
	}
	r.used -= len(r.values[key])
	delete(r.values, key)
	r.notify(dropped, []byte(key))
}

func (r *reference) lookup(j *job) {
	for _, it := range j.items {
		if r.values[it.key] == nil {
			j.answer(pb.Outcome_OUTCOME_MISS)
		} else {
			j.answer(pb.Outcome_OUTCOME_HIT)
		}
	}
}

func (r *reference) load(j *job) {
	for _, it := range j.items {
		switch value := r.values[it.key]; len(value) {
		case 0:
			j.answer(pb.Outcome_OUTCOME_MISSING)
		case len(it.slot):
			copy(it.slot, value)
			j.answer(pb.Outcome_OUTCOME_LOADED)
		default:
			j.reply.Error = &pb.Error{Message: "a value has the wrong length"}
		}
	}
}

func (r *reference) store(j *job) {
	for _, it := range j.items {
		if len(it.slot) > referenceCapacity {
			j.answer(pb.Outcome_OUTCOME_DECLINED)
			continue
		}
		r.put(it.key, slices.Clone(it.slot))
		j.answer(pb.Outcome_OUTCOME_STORED)
	}
}

func (r *reference) remove(j *job) {
	for _, it := range j.items {
		r.drop(it.key)
	}
}

func (r *reference) reset(j *job) {
	r.values, r.order, r.used = map[string][]byte{}, nil, 0
	r.notify(cleared)
	r.flush(j)
}

func (r *reference) flush(j *job) {
	if r.file == "" {
		return
	}
	var saved bytes.Buffer
	err := errors.Join(gob.NewEncoder(&saved).Encode(r.values), os.WriteFile(r.file+".new", saved.Bytes(), 0o600), os.Rename(r.file+".new", r.file))
	if err != nil {
		j.reply.Error = &pb.Error{Message: err.Error()}
	}
}

func (r *reference) stats(j *job) {
	j.reply.Stats = []*pb.Stat{{Name: "calls", Value: r.calls}, {Name: "used_bytes", Value: int64(r.used), Gauge: true}}
}

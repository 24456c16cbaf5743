package multi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// shelf is a connector whose whole state is a directory, so that a test can fill
// it, read it, and tell its process how to misbehave.
type shelf string

// How a shelf treats one kind of call.
const (
	works     = ""
	fails     = "fails"
	isFull    = "is full"
	crashes   = "crashes"
	stalls    = "stalls"    // until told otherwise, even if cancelled
	dithers   = "dithers"   // a lookup answers Pending
	runsOut   = "runs out"  // a lookup answers Pending just before its deadline
	scribbles = "scribbles" // a load keeps writing to its slots, and never ends
)

type shelfOptions struct {
	Dir   sdk.Path `json:"dir"`
	Token string   `json:"token" secret:"true"`
}

var shelfPlugin = sdk.NewPlugin("shelf", "", shelfOptions{}, func(_ context.Context, _ sdk.Env, o shelfOptions) (sdk.Connector, error) {
	s := &servedShelf{shelf: shelf(o.Dir)}
	s.write("pid", []byte(strconv.Itoa(os.Getpid())))
	s.write("parent", []byte(strconv.Itoa(os.Getppid())))
	return s, s.obey("open")
})

func newShelf(t *testing.T, chunks ...sdk.Chunk) shelf {
	s := shelf(t.TempDir())
	for _, chunk := range chunks {
		s.write(chunk.Key.String(), chunk.Value)
	}
	return s
}

// spec returns the shelf as an entry of multi's options, with further keys and values.
func (s shelf) spec(id string, more ...string) object {
	spec := object{"name": "shelf", "id": id, "options": object{"dir": string(s), "token": "open sesame"}}
	for ; len(more) > 0; more = more[2:] {
		spec[more[0]] = more[1]
	}
	return spec
}

func (s shelf) path(name string) string { return filepath.Join(string(s), name) }

func (s shelf) read(name string) []byte {
	data, _ := os.ReadFile(s.path(name))
	return data
}

var drafts atomic.Int64

func (s shelf) write(name string, data []byte) {
	draft := s.path(fmt.Sprintf("draft-%d-%d", os.Getpid(), drafts.Add(1)))
	if err := errors.Join(os.WriteFile(draft, data, 0o600), os.Rename(draft, s.path(name))); err != nil {
		panic(err)
	}
}

func (s shelf) set(call, mode string)   { s.write("mode-"+call, []byte(mode)) }
func (s shelf) mode(call string) string { return string(s.read("mode-" + call)) }

// calls returns how many calls of one kind have begun.
func (s shelf) calls(call string) int { return strings.Count(string(s.read("log")), call+"\n") }

func (s shelf) pid() int { return s.number("pid") }

func (s shelf) number(name string) int {
	n, err := strconv.Atoi(string(s.read(name)))
	if err != nil {
		panic(err)
	}
	return n
}

// holds draws the shelf's copy of each chunk: "+" good, "!" bad, "-" none.
func (s shelf) holds(chunks []sdk.Chunk) (picture string) {
	for _, chunk := range chunks {
		switch value := s.read(chunk.Key.String()); {
		case value == nil:
			picture += "-"
		case sdk.Verify(chunk.Key, value):
			picture += "+"
		default:
			picture += "!"
		}
	}
	return picture
}

func (s shelf) corrupt(chunk sdk.Chunk) {
	value := s.read(chunk.Key.String())
	value[0] ^= 1
	s.write(chunk.Key.String(), value)
}

// servedShelf is the side of a shelf that runs in the child's process.
type servedShelf struct {
	shelf
	served atomic.Int64
}

func (s *servedShelf) obey(call string) error {
	log, err := os.OpenFile(s.path("log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintln(log, call)
	_ = log.Close()
	for s.mode(call) == stalls {
		time.Sleep(time.Millisecond)
	}
	switch s.mode(call) {
	case fails:
		return errors.New("the shelf fell down")
	case isFull:
		return sdk.ErrFull
	case crashes:
		os.Exit(1)
	}
	return nil
}

func (s *servedShelf) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	err := s.obey("lookup")
	s.write("asked", []byte(strconv.Itoa(len(chunks))))
	if deadline, _ := ctx.Deadline(); s.mode("lookup") == runsOut {
		time.Sleep(time.Until(deadline) * 4 / 5)
	}
	outcomes := make([]sdk.Outcome, len(chunks))
	for i, chunk := range chunks {
		switch {
		case s.mode("lookup") == dithers || s.mode("lookup") == runsOut:
			outcomes[i] = sdk.Pending
		case s.read(chunk.Key.String()) != nil:
			outcomes[i] = sdk.Hit
		default:
			outcomes[i] = sdk.Miss
		}
	}
	return outcomes, err
}

func (s *servedShelf) Load(_ context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	if err := s.obey("load"); err != nil {
		return nil, err
	}
	if s.mode("load") == scribbles {
		for {
			client.Spoil(chunks[0].Value)
			time.Sleep(10 * time.Microsecond)
		}
	}
	results := make([]sdk.Result, len(chunks))
	for i, chunk := range chunks {
		results[i].Outcome = sdk.Missing
		if n := copy(chunk.Value, s.read(chunk.Key.String())); n > 0 && n < len(chunk.Value) {
			results[i].Outcome = sdk.Failed
		} else if n > 0 {
			results[i] = sdk.Result{Outcome: sdk.Loaded, Source: "wood"}
			s.served.Add(1)
		}
	}
	return results, s.obey("reply")
}

func (s *servedShelf) Store(_ context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	if err := s.obey("store"); err != nil {
		return nil, err
	}
	for _, chunk := range chunks {
		if s.read(chunk.Key.String()) == nil { // Like some real stores, it keeps the first copy.
			s.write(chunk.Key.String(), chunk.Value)
		}
	}
	return nil, nil
}

func (s *servedShelf) Delete(_ context.Context, keys []sdk.Key) error {
	for _, key := range keys {
		_ = os.Remove(s.path(key.String()))
	}
	return s.obey("delete")
}

func (s *servedShelf) Reset(context.Context) error {
	if err := s.obey("reset"); err != nil {
		return err
	}
	entries, err := os.ReadDir(string(s.shelf))
	for _, entry := range entries {
		if len(entry.Name()) == len(sdk.Key{}.String()) {
			err = errors.Join(err, os.Remove(s.path(entry.Name())))
		}
	}
	return err
}

func (s *servedShelf) Hint(sdk.Chain)              { _ = s.obey("hint") }
func (s *servedShelf) Flush(context.Context) error { return s.obey("flush") }

func (s *servedShelf) Stats(context.Context) ([]sdk.Stat, error) {
	return []sdk.Stat{{Source: "wood", Name: "served", Value: s.served.Load()}, {Name: "hits", Value: -1}}, nil
}

package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

// The first byte of a key tells the scripted connector what to do with a call.
const (
	plain byte = iota
	awaitCancel
	awaitGate // ignores cancellation
	panics
	crashes
	fails
	shouts
	spawns
)

// The test and its plugin signal through the last bytes of the window.
const (
	flagEntered = 1 + iota
	flagGate
	flagFlushed
	flagFlushHangs
)

func flag(window []byte, which int) *byte { return &window[len(window)-which] }

var errorClasses = []error{sdk.ErrUnavailable, sdk.ErrFull, sdk.ErrDenied, sdk.ErrTooLarge}

type scriptedOptions struct {
	Open      string        `json:"open" oneof:"hang exit panic"`
	FlushTime time.Duration `json:"flush_time"`
	Memory    sdk.Size      `json:"memory"`
	Password  string        `json:"password" secret:"true"`
	Dotted    string        `json:"auth.token" secret:"true"`
	TLS       struct {
		Key  string `json:"key" secret:"true"`
		Name string `json:"name"`
	} `json:"tls"`
	Children    []sdk.Spec `json:"children"`
	NoteFlushes bool       `json:"note_flushes"`
}

// scripted is a real store in memory that misbehaves on request.
type scripted struct {
	env      sdk.Env
	options  scriptedOptions
	children []*client.Process

	mu      sync.Mutex
	values  map[sdk.Key][]byte
	journal []sdk.Stat
}

var scriptedPlugin = sdk.NewPlugin("scripted", "does as its keys say", scriptedOptions{Memory: 1 << 20},
	func(ctx context.Context, env sdk.Env, options scriptedOptions) (sdk.Connector, error) {
		switch options.Open {
		case "hang":
			time.Sleep(time.Hour)
		case "exit":
			os.Exit(3)
		case "panic":
			panic("cannot open")
		}
		s := &scripted{env: env, options: options, values: map[sdk.Key][]byte{}}
		for _, spec := range options.Children {
			child, err := client.Start(ctx, spec, env)
			if err != nil {
				return nil, err
			}
			s.children = append(s.children, child)
			s.note("pid", child.PID())
		}
		return s, nil
	})

func (s *scripted) note(name string, value int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.journal = append(s.journal, sdk.Stat{Name: name, Value: int64(value)})
}

func (s *scripted) obey(ctx context.Context, op string, chunks []sdk.Chunk) error {
	s.note(op, len(chunks))
	if len(chunks) == 0 {
		return nil
	}
	switch key := chunks[0].Key; key[0] {
	case awaitCancel:
		*flag(s.env.Window, flagEntered) = 1
		<-ctx.Done()
		return ctx.Err()
	case awaitGate:
		for *flag(s.env.Window, flagEntered) = 1; *flag(s.env.Window, flagGate) == 0; {
			time.Sleep(time.Millisecond)
		}
	case panics:
		panic("out of cheese")
	case crashes:
		go panic("in the background")
		time.Sleep(time.Hour)
	case fails:
		if int(key[1]) == len(errorClasses) {
			return errors.New("no class \xff")
		}
		return fmt.Errorf("wrapped: %w", errorClasses[key[1]])
	case shouts:
		huge := strings.Repeat("x", 8<<20)
		fmt.Println(huge)
		s.env.Logger.Warn(huge)
		s.env.Logger.Named("disk").Warn("still\nhere", "free", 7)
	case spawns:
		helper := exec.Command("sleep", "600")
		if err := helper.Start(); err != nil {
			return err
		}
		s.note("pid", helper.Process.Pid)
	}
	return nil
}

func (s *scripted) Lookup(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	err := s.obey(ctx, "lookup", chunks)
	s.mu.Lock()
	defer s.mu.Unlock()
	outcomes := slices.Repeat([]sdk.Outcome{sdk.Miss}, len(chunks))
	for i, chunk := range chunks {
		if s.values[chunk.Key] != nil {
			outcomes[i] = sdk.Hit
		}
	}
	return outcomes, err
}

// Load names each chunk's place as its source, to show what arrived.
func (s *scripted) Load(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Result, error) {
	err := s.obey(ctx, "load", chunks)
	s.mu.Lock()
	defer s.mu.Unlock()
	results := make([]sdk.Result, len(chunks))
	for i, chunk := range chunks {
		results[i] = sdk.Result{Outcome: sdk.Missing, Source: place(chunk)}
		if value, ok := s.values[chunk.Key]; ok {
			copy(chunk.Value, value)
			results[i].Outcome = sdk.Loaded
		}
	}
	return results, err
}

func place(chunk sdk.Chunk) string {
	return fmt.Sprintf("group %d, position %d, key %v", chunk.Group, chunk.Position, chunk.Key)
}

func (s *scripted) Store(ctx context.Context, chunks []sdk.Chunk) ([]sdk.Outcome, error) {
	err := s.obey(ctx, "store", chunks)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, chunk := range chunks {
		s.values[chunk.Key] = slices.Clone(chunk.Value)
	}
	return nil, err
}

func (s *scripted) Delete(_ context.Context, keys []sdk.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.values, key)
	}
	return nil
}

func (s *scripted) Hint(chain sdk.Chain) {
	for _, chunk := range chain.Chunks {
		if chunk.Key[0] == panics {
			panic("a bad hint")
		}
		s.note(fmt.Sprintf("hint %d/%d", chunk.Group, chunk.Position), int(chain.ID))
	}
}

func (s *scripted) Flush(ctx context.Context) error {
	if s.options.NoteFlushes {
		s.note("flush", 0)
	}
	if *flag(s.env.Window, flagFlushHangs) == 1 {
		*flag(s.env.Window, flagEntered) = 1
		<-ctx.Done()
		return ctx.Err()
	}
	time.Sleep(s.options.FlushTime)
	*flag(s.env.Window, flagFlushed) = 1
	return nil
}

func (s *scripted) Stats(context.Context) ([]sdk.Stat, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.journal), nil
}

func (s *scripted) Traits() sdk.Traits {
	traits := sdk.Traits{Concurrency: 1}
	for _, child := range s.children {
		traits.Children = append(traits.Children, child.Settings())
	}
	return traits
}

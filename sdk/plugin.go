package sdk

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Plugin is a connector's name, options and constructor, ready for [Serve].
type Plugin struct {
	description *pb.Description
	open        func(ctx context.Context, env Env, options map[string]any) (Connector, error)
}

// NewPlugin defines a connector whose options are the struct O; see
// [DecodeOptions] for its tags. The operator's options are decoded over a copy of
// defaults and handed to open. If open refuses, its error should name the option
// or the cause, and the fix. Its context lasts as long as the connector is open.
//
// If that error wraps [ErrUnavailable] or a failure of the network, the store counts
// as down and the options as right: a server starts without it, and tries again.
func NewPlugin[O any](name, summary string, defaults O, open func(ctx context.Context, env Env, options O) (Connector, error)) Plugin {
	return Plugin{
		description: &pb.Description{Name: name, Summary: summary, Options: declareOptions(defaults)},
		open: func(ctx context.Context, env Env, given map[string]any) (Connector, error) {
			options := defaults
			if err := DecodeOptions(given, &options, env.Dir); err != nil {
				return nil, err
			}
			return open(ctx, env, options)
		},
	}
}

// WithVersion returns the plugin with the version that reports give for it.
func (p Plugin) WithVersion(version string) Plugin {
	p.description = proto.CloneOf(p.description)
	p.description.Version = version
	return p
}

// Name returns the name that the plugin was defined with.
func (p Plugin) Name() string { return p.description.GetName() }

// Open opens the connector in this process, with options as a configuration has them.
// Nothing supervises it: it is for tests, and for tools that trust it.
func (p Plugin) Open(ctx context.Context, env Env, options map[string]any) (Connector, error) {
	return p.open(ctx, env, options)
}

// Env is what the host tells a connector when it opens it.
type Env struct {
	// Namespace is the scope of Reset. Keys of different namespaces never
	// collide, so a connector that cannot reset may ignore it. It is any text.
	Namespace string
	Role      Role
	// MaxValueBytes is the length of the longest value.
	MaxValueBytes int
	// Window is the memory that every Value points into, for registering with
	// a device. Touch only the slots of running jobs.
	Window []byte
	// WindowPath lets a helper process map the window.
	WindowPath string
	// LookupTimeout and JobTimeout are how long the host waits before it
	// cancels a lookup or any other call.
	LookupTimeout, JobTimeout time.Duration
	// CancelGrace is how long a cancelled call may stay open before the process is
	// killed. A connector must end a hung helper of its own well within it.
	CancelGrace time.Duration
	// Generation is 0 on the first start, and another number on each restart.
	Generation uint64
	// Dir is the directory that relative paths in the options start at.
	Dir string
	// Discovery lets a connector start others by name, as the host would.
	Discovery Discovery
	// Notify takes the notices of a connector that declares [Traits.Notices]. It is nil
	// if the host has no use for them. A child that is started with it reports to it too.
	Notify Notifier
	// Logger writes to the host's log.
	Logger hclog.Logger
}

// Discovery says where connectors are found by name.
type Discovery struct {
	// Builtin holds the command line of each connector built into the host.
	Builtin map[string][]string
	// Dirs are searched for kvhost-connector-NAME, ahead of PATH.
	Dirs []string
}

// Role limits the calls that a connector gets. The zero value is Both.
type Role uint8

// The roles.
const (
	Both     Role = iota // stores and loads
	Producer             // only stores
	Consumer             // only looks up and loads
)

var roleNames = []string{"both", "producer", "consumer"}

// Loads reports whether the role gets lookups and loads.
func (r Role) Loads() bool { return r != Producer }

// Stores reports whether the role gets stores.
func (r Role) Stores() bool { return r != Consumer }

// String returns "both", "producer" or "consumer".
func (r Role) String() string {
	if int(r) >= len(roleNames) {
		return "unknown"
	}
	return roleNames[r]
}

// MarshalText implements [encoding.TextMarshaler].
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Role) UnmarshalText(text []byte) error {
	i, err := choose(string(text), roleNames)
	if err == nil {
		*r = Role(i)
	}
	return err
}

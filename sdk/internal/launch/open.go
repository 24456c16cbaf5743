package launch

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// Grace is documented at client.Grace.
func Grace(jobTimeout time.Duration, env sdk.Env) time.Duration {
	longest := 2 * time.Second
	if env.CancelGrace > 0 {
		longest = env.CancelGrace / 2
	}
	return min(jobTimeout, longest)
}

// EncodeOpen returns the first message of a session.
func EncodeOpen(spec sdk.Spec, env sdk.Env) (*pb.Open, error) {
	options := []byte("{}")
	if spec.Options != nil {
		var err error
		if options, err = json.Marshal(spec.Options); err != nil {
			return nil, fmt.Errorf("options: %w", err)
		}
	}
	discovery := &pb.Discovery{Builtin: map[string]*pb.Command{}, Dirs: env.Discovery.Dirs}
	for name, argv := range env.Discovery.Builtin {
		discovery.Builtin[name] = &pb.Command{Argv: argv}
	}
	return &pb.Open{
		OptionsJson: string(options), BaseDir: env.Dir, Namespace: env.Namespace, Role: pb.Role(spec.Role),
		MaxValueBytes: uint64(env.MaxValueBytes), WindowPath: env.WindowPath, WindowBytes: uint64(len(env.Window)),
		LookupTimeoutMicros: uint64(spec.LookupTimeout.Microseconds()), JobTimeoutMicros: uint64(spec.JobTimeout.Microseconds()),
		CancelGraceMicros: uint64(Grace(spec.JobTimeout, env).Microseconds()), Discovery: discovery, Generation: env.Generation,
		WantNotices: env.Notify != nil,
	}, nil
}

package llama

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/sdk/supervise"
)

const programName = "kvhost-llama"

// findProgram prefers the one beside this program, which was built with it.
func findProgram(configured string) (string, error) {
	if self, err := os.Executable(); configured == "" && err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), programName)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(cmp.Or(configured, programName))
	if err != nil {
		return "", fmt.Errorf("llama.path: a model needs the program %s (%w); build it with `make llama` in a clone of kvhost, and put it beside kvhost",
			programName, errors.Unwrap(err))
	}
	return path, nil
}

// process is one start of kvhost-llama.
type process struct {
	*supervise.Helper
	client *rpc.Client
}

func spawn(program string, logger hclog.Logger) (*process, error) {
	cmd := exec.Command(program)
	cmd.Stdout = io.Discard
	helper, err := supervise.StartHelper(cmd, 1, func(line string) (quote bool) {
		switch text, chatter := strings.CutPrefix(line, protocol.ChatterPrefix); {
		case strings.TrimSpace(text) == "":
		case chatter:
			logger.Info(text)
		default:
			logger.Error(text)
		}
		return false // The log has it, and errors may reach clients.
	})
	if err != nil {
		return nil, err
	}
	return &process{Helper: helper, client: rpc.NewClient(helper.Sockets[0])}, nil
}

// call returns an [rpc.ServerError] if the engine refused. After any other error the
// process is gone, and so cannot write to the pools or to reply any more.
func (p *process) call(ctx context.Context, timeout time.Duration, method string, args, reply any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%s did not answer within %v", programName, timeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { p.Kill(context.Cause(ctx)) })()
	err := p.client.Call(method, args, reply)
	if err == nil || errors.As(err, new(rpc.ServerError)) {
		return err
	}
	// A process that is ending by itself gets a moment, so that its own status is told.
	select {
	case <-p.Done():
	case <-time.After(time.Second):
	}
	_ = p.Stop()
	return cmp.Or(context.Cause(ctx), fmt.Errorf("%s ended: %w", programName, p.Err()))
}

package llama

import (
	"bufio"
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
	*supervise.Child
	client *rpc.Client
	// logged is closed once its last line has been logged.
	logged chan struct{}
}

func spawn(program string, logger hclog.Logger) (*process, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	lines, stderr := io.Pipe()
	cmd := exec.Command(program)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirs}, stderr
	child, err := supervise.Spawn(cmd)
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	p := &process{Child: child, client: rpc.NewClient(ours), logged: make(chan struct{})}
	go func() {
		defer close(p.logged)
		relay(lines, logger)
	}()
	go func() {
		<-child.Done()
		_, _ = stderr.Close(), p.client.Close()
	}()
	return p, nil
}

func relay(output io.Reader, logger hclog.Logger) {
	for lines := bufio.NewReader(output); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		switch text, chatter := strings.CutPrefix(string(line), protocol.ChatterPrefix); {
		case strings.TrimSpace(text) == "":
		case chatter:
			logger.Info(text)
		default:
			logger.Error(text)
		}
	}
}

// Err implements [supervise.Process].
func (p *process) Err() error { return cmp.Or(p.Wait(), errors.New("exit status 0")) }

// Stop implements [supervise.Process]. The engine has nothing to save.
func (p *process) Stop() error {
	p.Kill()
	<-p.logged
	return nil
}

// call returns an [rpc.ServerError] if the engine refused. After any other error the
// process is gone, and so cannot write to the pools or to reply any more.
func (p *process) call(ctx context.Context, timeout time.Duration, method string, args, reply any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%s did not answer within %v", programName, timeout))
	defer cancel()
	defer context.AfterFunc(ctx, p.Kill)()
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

package launch

import (
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk/internal/lastlines"
	"github.com/kvhost/kvhost/sdk/supervise"
)

// childRunner is go-plugin's Runner over a supervised child. It hands go-plugin
// the handshake line alone and relays the rest itself, so that no amount of
// output can block the plugin.
type childRunner struct {
	config  Config
	secrets Secrets
	cmd     *exec.Cmd
	child   *supervise.Child
	window  *os.File // nil unless the child inherits it
	// starting ends the process if it ends before the handshake does.
	starting     context.Context
	stopWatching func() bool

	handshake       *io.PipeReader
	handshakeWriter *io.PipeWriter

	last lastlines.Buffer // of the plain lines

	mu    sync.Mutex
	first *string
}

func newChildRunner(config Config) *childRunner {
	r := &childRunner{config: config, stopWatching: func() bool { return false }}
	r.handshake, r.handshakeWriter = io.Pipe()
	return r
}

func (r *childRunner) prepare(starting context.Context, handshakeEnv []string) {
	r.starting = starting
	r.cmd = exec.Command(cmp.Or(r.config.File, r.config.Argv[0]), r.config.Argv[1:]...)
	r.cmd.Args[0] = r.config.Argv[0]
	if r.window != nil {
		r.cmd.ExtraFiles = []*os.File{r.window}
	}
	logging := []string{"KVHOST_PLUGIN_LISTEN=", "KVHOST_PLUGIN_LOG_LEVEL=" + r.config.Logger.GetLevel().String()}
	r.cmd.Env = slices.Concat(os.Environ(), logging, r.config.Env, handshakeEnv)
}

func (r *childRunner) Start(context.Context) (err error) {
	stdout, stderr := &lineWriter{emit: r.stdoutLine}, r.newRelay()
	r.cmd.Stdout, r.cmd.Stderr = stdout, stderr
	if r.child, err = supervise.Spawn(r.cmd); err != nil {
		return err
	}
	r.stopWatching = context.AfterFunc(r.starting, r.child.Kill)
	go func() {
		<-r.child.Done()
		stdout.flush()
		stderr.flush()
		_ = r.handshakeWriter.Close()
	}()
	return nil
}

func (r *childRunner) stdoutLine(line string) {
	r.mu.Lock()
	isFirst := r.first == nil
	if isFirst {
		r.first = &line
	}
	r.mu.Unlock()
	if isFirst {
		_, _ = io.WriteString(r.handshakeWriter, line+"\n")
	} else {
		r.relay(line)
	}
}

func (r *childRunner) newRelay() *lineWriter { return &lineWriter{emit: r.relay} }

func (r *childRunner) relay(line string) {
	line = r.secrets.Mask(line)
	if relayStructured(r.config.Logger, line) {
		return
	}
	r.config.Logger.Log(hclog.Info, "output", "line", line)
	r.last.Add(line)
}

func (r *childRunner) firstLine() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.first == nil {
		return ""
	}
	return lastlines.Shorten(*r.first)
}

func (r *childRunner) Stdout() io.ReadCloser           { return r.handshake }
func (r *childRunner) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (r *childRunner) Name() string                    { return r.config.Argv[0] }
func (r *childRunner) Diagnose(context.Context) string { return "" }
func (r *childRunner) Wait(context.Context) error      { return r.child.Wait() }

func (r *childRunner) Kill(context.Context) error {
	r.child.Kill()
	return nil
}

func (r *childRunner) ID() string {
	if r.child == nil {
		return ""
	}
	return strconv.Itoa(r.child.PID())
}

func (r *childRunner) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (r *childRunner) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

package mooncake

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/supervise"
)

//go:embed sidecar.py
var sidecarSource string

const (
	wheel = "mooncake-transfer-engine-non-cuda==0.3.13.post1"
	// loadFailed is the sidecar's exit status when it cannot import the wheel.
	loadFailed = 78
	// controlLanes keep lookups from waiting behind transfers.
	controlLanes = 4
	// longestCall is under the 60 s after which Mooncake reports a transfer as
	// failed but lets it run on, into a slot that would have a new owner by then.
	longestCall = 45 * time.Second
	// longestStart allows for registering a large segment with an RDMA device.
	longestStart = 10 * time.Minute
	unmountTime  = 5 * time.Second
)

// mooncakeDefaults yield to the operator's environment.
var mooncakeDefaults = []string{
	"MC_STORE_CLIENT_SETUP_RETRIES=3",
	"MC_TCP_ENABLE_CONNECTION_POOL=1",
	// A transfer that overflows this queue stalls for a minute and fails.
	"MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER=65535",
	// A read of another replica must not give up, and run on, before longestCall.
	"MC_TRANSFER_TIMEOUT=60",
	"MC_LOG_LEVEL=WARNING",
}

// request calls the method of sidecar.py's Client that Op names.
type request struct {
	Op       string    `json:"op"`
	Keys     []string  `json:"keys,omitempty"`
	Offsets  []int     `json:"offsets,omitempty"`
	Sizes    []int     `json:"sizes,omitempty"`
	Pattern  string    `json:"pattern,omitempty"`
	Settings *settings `json:"settings,omitempty"`
	// A probe has these.
	Key   string `json:"key,omitempty"`
	Size  int    `json:"size,omitempty"`
	Write bool   `json:"write,omitempty"`
	Read  bool   `json:"read,omitempty"`
	// limit, if set, replaces the sidecar's callLimit.
	limit time.Duration
	// answered, if set, sees the reply even if the caller has stopped waiting.
	answered func([]status)
}

// results returns how many codes answer the request.
func (r request) results() int {
	if r.Op == "probe" {
		return 2
	}
	return max(len(r.Keys), 1)
}

type reply struct {
	Codes []status `json:"codes"`
	Error string   `json:"error"`
}

// lane is a socket to one of the sidecar's threads. It carries one call at a time.
type lane struct {
	socket  *os.File
	replies *json.Decoder
}

// sidecar is one run of the Python process that holds the Mooncake client.
type sidecar struct {
	*supervise.Helper
	// lastLine is the last that it printed. Read it only after Done.
	lastLine string
	idle     chan lane
	// callLimit is how long a call may take before the process counts as frozen.
	callLimit time.Duration
	// cancelGrace is how long a cancelled transfer may run on. It leaves time to
	// reap the sidecar before the host would kill the whole connector.
	cancelGrace time.Duration
	// stopGrace is how long it may take to leave the cluster in good order.
	stopGrace time.Duration
}

// launcher holds what every run of the sidecar needs.
type launcher struct {
	python       string
	transfers    int
	lendsSegment bool
	env          sdk.Env
}

// start runs a sidecar and waits until it has loaded the wheel and mapped the window.
func (l launcher) start(ctx context.Context) (*sidecar, error) {
	s, err := l.spawn()
	if err != nil {
		return nil, err
	}
	if _, err = s.call(ctx, request{Op: "hello"}, longestStart); err == nil {
		return s, nil
	}
	s.Kill(err)
	if exit, ok := errors.AsType[*exec.ExitError](s.Err()); ok && exit.ExitCode() == loadFailed {
		return nil, l.explainImport(s.lastLine)
	}
	return nil, fmt.Errorf("python: %s did not start the sidecar: %w", l.python, s.Err())
}

func (l launcher) explainImport(cause string) error {
	fix := fmt.Sprintf("run `%s -m pip install %s`, or set the option python to an interpreter that has it", l.python, wheel)
	if strings.Contains(cause, "cannot open shared object") {
		fix = "install its system libraries (`apt-get install libibverbs1 libnuma1 libcurl4`); without CUDA, use the wheel " + wheel
	}
	return fmt.Errorf("cannot load Mooncake's wheel (%s); %s", cause, fix)
}

func (l launcher) spawn() (*sidecar, error) {
	lanes := l.transfers + controlLanes
	s := &sidecar{
		idle:        make(chan lane, lanes),
		callLimit:   min(l.env.JobTimeout, longestCall),
		cancelGrace: l.env.CancelGrace / 2,
	}
	name := "kvhost-mooncake-sidecar" // It is for ps to show.
	if l.lendsSegment {
		name, s.stopGrace = "kvhost-mooncake-segment", unmountTime
	}
	// It inherits the window, since our entry in /proc may be hidden from it.
	window, err := os.OpenFile(l.env.WindowPath, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer window.Close()
	// Unlike -c, a script's path keeps the working directory out of Python's imports.
	cmd := exec.Command(l.python, "/dev/stdin", strconv.Itoa(lanes), name)
	cmd.Stdin = strings.NewReader(sidecarSource)
	cmd.Env = slices.Concat(mooncakeDefaults, os.Environ())
	cmd.ExtraFiles = []*os.File{window}
	s.Helper, err = supervise.StartHelper(cmd, lanes, func(line string) (quote bool) {
		// Mooncake's own log has a line for every failed key.
		l.env.Logger.Debug("sidecar output", "line", line)
		s.lastLine = line
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("python: %w; it must name a Python 3.10 or later in which `pip install %s` was run", err, wheel)
	}
	for _, socket := range s.Sockets {
		s.idle <- lane{socket, json.NewDecoder(socket)}
	}
	return s, nil
}

// call makes one request, and kills a sidecar that has not answered it by limit.
// It returns only when the request's slots are safe to reuse. Mooncake cannot
// cancel, so ending a transfer early takes the sidecar's life.
func (s *sidecar) call(ctx context.Context, r request, limit time.Duration) ([]status, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var l lane
	select {
	case l = <-s.idle:
	case <-s.Done():
		return nil, s.gone()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	var answer reply
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if answer, err = s.exchange(l, r, limit); r.answered != nil {
			r.answered(answer.Codes)
		}
	}()
	select {
	case <-ended:
	case <-ctx.Done():
		if len(r.Offsets) == 0 {
			return nil, ctx.Err()
		}
		defer s.killAfter(s.cancelGrace, "a cancelled "+r.Op).Stop()
		<-ended
	}
	if answer.Error != "" {
		err = fmt.Errorf("%s failed in the sidecar: %s", r.Op, answer.Error)
	}
	return answer.Codes, err
}

// exchange frees the lane once it has a reply. Without one it reaps the sidecar.
func (s *sidecar) exchange(l lane, r request, limit time.Duration) (reply, error) {
	defer s.killAfter(limit, r.Op).Stop()
	var answer reply
	err := json.NewEncoder(l.socket).Encode(r)
	if err == nil {
		err = l.replies.Decode(&answer)
	}
	if err == nil && answer.Error == "" && len(answer.Codes) != r.results() {
		err = fmt.Errorf("%s gave %d results for %d keys", r.Op, len(answer.Codes), len(r.Keys))
	}
	if err != nil {
		// A process that has closed its sockets is about to exit, and say why.
		defer s.killAfter(s.cancelGrace, fmt.Sprintf("%s (%v)", r.Op, err)).Stop()
		<-s.Done()
		return reply{}, s.gone()
	}
	s.idle <- l
	return answer, nil
}

func (s *sidecar) killAfter(limit time.Duration, what string) *time.Timer {
	return s.KillAfter(limit, fmt.Errorf("it was killed after waiting %v for %s", limit, what))
}

func (s *sidecar) gone() error {
	return fmt.Errorf("%w: the sidecar is gone: %w", sdk.ErrUnavailable, s.Err())
}

// Stop closes the sockets, at which the sidecar leaves the cluster and exits.
func (s *sidecar) Stop() error {
	for _, socket := range s.Sockets {
		socket.Close()
	}
	defer s.killAfter(s.stopGrace, "its exit").Stop()
	<-s.Done()
	return nil
}

//go:build serve

package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var soakDuration = flag.Duration("soak", 10*time.Second, "how long TestSoak keeps its clients going")

const (
	soakClients  = 200
	loadedTokens = "vllm:external_prefix_cache_hits_total"
	soakModel    = "--set=model.groups=[{kind: full}, {kind: sliding_window, window: 128}, {kind: recurrent}]"
)

// soak holds requests, without their closing brace, and what each must produce.
type soak struct {
	*server
	requests, outputs   []string
	answered, abandoned atomic.Int64
	kills, reloads      int
	// config is the file that reloads read, and disk the tier that all its versions share.
	config, disk string
}

func TestSoak(t *testing.T) {
	s, reference := &soak{}, startServe(t, soakModel, "--connector=none")
	for i := range 256 {
		// Prompts come in families that share a prefix, and far outgrow the pool.
		prompt := strings.Repeat(fmt.Sprintf("%03d ", i%64), 100+i*7%300)
		request := fmt.Sprintf(`{"prompt": %q, "max_tokens": %d, "ignore_eos": true, "temperature": %d, "seed": %d, "cache_salt": "%d"`, prompt, 8+i%90, i%2, i, i%3)
		output, err := generated(reference.expect(http.StatusOK, "/v1/completions", request+"}"))
		reference.must(err)
		s.requests, s.outputs = append(s.requests, request), append(s.outputs, output)
	}
	s.config = filepath.Join(t.TempDir(), "kvhost.yaml")
	s.disk = t.TempDir()
	s.configure(t)
	s.server = startServe(t, soakModel, "--set=cache.blocks=2048", "--set=connector.lookup_timeout=1s", "--config", s.config)

	s.load(*soakDuration * 2 / 5)
	s.rest()
	goroutines, descriptors, memory := s.footprint()
	s.load(*soakDuration * 3 / 5)
	s.until("the run has had answers, kills, reloads, loads and aborts", func() bool {
		if s.answered.Load() > 0 && s.kills > 0 && s.reloads > 1 && s.metric(loadedTokens) > 0 && s.metric("kvhost_requests_aborted_total") > 0 {
			return true
		}
		s.load(3 * time.Second)
		return t.Failed()
	})
	s.rest()
	var g, d, m float64
	// The slack is less than what one leak for each restart or reload would add.
	s.until(fmt.Sprintf("there are about %v goroutines and %v descriptors again", goroutines, descriptors), func() bool {
		g, d, m = s.footprint()
		return g <= goroutines+2 && d <= descriptors+2
	})
	t.Logf("%d answers, %d disconnects, %d kills, %d reloads, %.0f tokens loaded; goroutines %v to %v, descriptors %v to %v, resident MiB %.0f to %.0f",
		s.answered.Load(), s.abandoned.Load(), s.kills, s.reloads, s.metric(loadedTokens), goroutines, g, descriptors, d, memory, m)
	if m > 1.25*memory+16 {
		t.Error("memory grew")
	}
}

// footprint takes the fewest goroutines of several scrapes, which start some themselves.
func (s *soak) footprint() (goroutines, descriptors, residentMiB float64) {
	goroutines = math.Inf(1)
	for range 10 {
		goroutines = min(goroutines, s.metric("go_goroutines"))
	}
	return goroutines, s.metric("process_open_fds"), s.metric("process_resident_memory_bytes") / (1 << 20)
}

// rest waits until the server holds nothing and has its connector.
func (s *soak) rest() {
	s.until("the server is idle", func() bool {
		s.client.CloseIdleConnections()
		return s.metric("kvhost_held_blocks")+s.metric("vllm:num_requests_waiting") == 0 &&
			s.pluginPID() != 0 && s.metric("process_open_fds") < 30
	})
}

// configure writes the next configuration: other options each time, and multi every other time.
func (s *soak) configure(t *testing.T) {
	connector := fmt.Sprintf("{name: offloading, options: {memory: %dKiB, disk: {path: %s, size: 64MiB}}}", 1024+s.reloads%7, s.disk)
	if s.reloads%2 == 1 {
		connector = "{name: multi, options: {connectors: [" + connector + "]}}"
	}
	writeFile(t, s.config, "connector: "+connector)
}

// change replaces the connector, by the signal and by the route in turn.
func (s *soak) change() {
	s.reloads++
	s.configure(s.t)
	if s.reloads%4 < 2 {
		s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	} else {
		s.expect(http.StatusOK, reloadPath, "{}")
	}
	s.awaitLogged("connector_replaced=true", s.reloads)
}

// kill ends the plugin, and waits until it is back.
func (s *soak) kill() {
	if pid := s.pluginPID(); pid != 0 && syscall.Kill(pid, syscall.SIGKILL) == nil {
		s.kills++
		s.until("the plugin is back", func() bool { return s.metric("kvhost_connector_restarts_total") >= float64(s.kills) })
	}
}

// load runs the clients. Each second it kills the plugin or reloads, in turn.
func (s *soak) load(duration time.Duration) {
	var clients sync.WaitGroup
	ctx, stop := context.WithTimeout(s.t.Context(), duration)
	defer clients.Wait()
	defer stop()
	for client := range uint64(soakClients) {
		dice := rand.New(rand.NewPCG(client, uint64(duration)))
		clients.Go(func() {
			for ctx.Err() == nil && !s.t.Failed() {
				s.request(dice)
			}
		})
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		s.expect(http.StatusOK, "/health", "")
		if s.kills > s.reloads {
			s.change()
		} else {
			s.kill()
		}
	}
}

func (s *soak) request(dice *rand.Rand) {
	ctx, i := s.t.Context(), dice.IntN(len(s.requests))
	if dice.IntN(4) == 0 {
		var leave context.CancelFunc
		// From 0.1 ms to 0.4 s, to meet every state on a machine of any speed.
		ctx, leave = context.WithTimeout(ctx, 100*time.Microsecond<<dice.IntN(13))
		defer leave()
	}
	status, body, err := s.call(ctx, "/v1/completions", fmt.Sprintf(`%s, "stream": %v}`, s.requests[i], dice.IntN(2) == 0))
	if err != nil && ctx.Err() != nil && status < http.StatusInternalServerError {
		s.abandoned.Add(1)
		return
	}
	s.answered.Add(1)
	if got, bad := generated(body); err != nil || bad != nil || status != http.StatusOK || got != s.outputs[i] {
		s.t.Errorf("got %d %q (%v, %v), want %q", status, got, err, bad, s.outputs[i])
	}
}

// generated returns the text of an answer, streamed or not.
func generated(body []byte) (text string, err error) {
	for event := range strings.SplitSeq(strings.TrimSuffix(string(body), "\n\ndata: [DONE]\n\n"), "\n\n") {
		var c completion
		if json.Unmarshal([]byte(strings.TrimPrefix(event, "data: ")), &c) != nil || len(c.Choices) != 1 {
			return text, fmt.Errorf("not a completion: %s", event)
		}
		text += c.Choices[0].Text
	}
	return text, nil
}

package enginecore

import (
	"testing"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/engine/synthetic"
)

// A reload pauses the tracker during a step. Were the end of an earlier reset put off
// until after that step, it would undo the reload's pause.
func TestAResetEndsBeforeWhatFollowsIt(t *testing.T) {
	settings := config.Default()
	settings.Connector.Name = config.None
	layout := kv.NewLayout(settings)
	served := &synthetic.Served{Engine: synthetic.New(settings.Model, layout, layout.NewMemory())}
	c, err := New(t.Context(), Options{Config: settings, Layout: layout, Engine: served, Tokenizer: synthetic.Tokenizer{}})
	if err != nil {
		t.Fatal(err)
	}
	c.options.Config.Connector.Name = "idle"
	c.tracker.Up(1<<20, 1)

	reset := make(chan error)
	go func() { reset <- c.reset(t.Context(), "", func() error { return nil }) }()
	(<-c.commands).run()
	c.runCommands()
	c.collect()
	if err := <-reset; err != nil {
		t.Fatal(err)
	}

	paused := make(chan struct{})
	c.post(command{duringStep: true, run: func() {
		c.tracker.Pause()
		close(paused)
	}})
	driver{c}.serveUntil(paused, func() {})
	c.runCommands()
	if c.tracker.CanLoad() {
		t.Error("the reset has undone a later pause")
	}
}

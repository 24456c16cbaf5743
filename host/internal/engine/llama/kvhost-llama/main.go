//go:build llama

// Command kvhost-llama is the process in which kvhost runs llama.cpp. It is a program
// of its own, so that kvhost needs no cgo and outlives a crash of the library.
package main

import (
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"runtime"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/engine/llama/protocol"
	"github.com/kvhost/kvhost/sdk"
)

func main() {
	socket := os.NewFile(protocol.SocketFD, "host")
	if info, err := socket.Stat(); err != nil || info.Mode()&os.ModeSocket == 0 {
		fmt.Fprintln(os.Stderr, "kvhost starts this program itself; run: kvhost serve --model FILE.gguf")
		os.Exit(2)
	}
	sdk.LeaveStoppingToParent() // The host lets requests finish first.
	e := &Engine{tasks: make(chan func())}
	if err := rpc.Register(e); err != nil {
		panic(err)
	}
	go func() {
		rpc.ServeConn(socket)
		os.Exit(0)
	}()
	// OpenMP keeps a team of threads for each thread that calls it.
	runtime.LockOSThread()
	for task := range e.tasks {
		task()
	}
}

// Engine answers the calls of [protocol].
type Engine struct {
	tasks  chan func()
	load   protocol.Load
	model  *model
	text   *text
	shape  *shape
	runner *runner

	library, weights *mappedFiles
}

func (e *Engine) onMainThread(task func() error) error {
	done := make(chan error, 1)
	e.tasks <- func() { done <- task() }
	return <-done
}

// Load is [protocol.CallLoad].
func (e *Engine) Load(load protocol.Load, described *protocol.Model) error {
	if load.Version != protocol.Version {
		return fmt.Errorf("kvhost speaks version %d and kvhost-llama %d; build both from one release", load.Version, protocol.Version)
	}
	return e.onMainThread(func() (err error) {
		if e.library, err = openLibrary(); err != nil {
			return err
		}
		if e.weights, err = openWeights(load.Path); err != nil {
			return err
		}
		startLibrary()
		if e.model, err = loadModel(load, nil); err != nil {
			return err
		}
		if e.shape, err = probe(e.model, load); err != nil {
			return err
		}
		identity, err := identify(e.model, load, e.weights.digest, e.shape.sample)
		if err != nil {
			return err
		}
		shortContext, err := e.model.shortContext(load.Path)
		if err != nil {
			return err
		}
		e.load, e.text = load, newText(e.model, load.ChatTemplate)
		*described = protocol.Model{
			Name: e.model.metadata("general.name"), Identity: identity, TrainedContext: e.model.trainedContext(), Vocabulary: e.text.pieces,
			ShortContext: shortContext, Replies: e.text.template.ReplyFormat(),
		}
		e.shape.describe(described)
		return e.weights.checkLoaded()
	})
}

// Start is [protocol.CallStart].
func (e *Engine) Start(start protocol.Start, _ *struct{}) error {
	return e.onMainThread(func() (err error) {
		if start.RopeFactors != "" {
			if err := e.model.reloadWith(start.RopeFactors, e.load); err != nil {
				return err
			}
			if err := e.weights.checkLoaded(); err != nil {
				return err
			}
		}
		e.runner, err = newRunner(e.model, e.shape, e.load, start)
		return err
	})
}

// Step is [protocol.CallStep].
func (e *Engine) Step(step protocol.Step, samples *[]engine.Sample) error {
	return e.onMainThread(func() (err error) {
		*samples, err = e.runner.step(step)
		// A step that fails leaves nothing in the cache, and the next process hashes the files anew.
		return errors.Join(err, e.weights.checkUnchanged(), e.library.checkUnchanged())
	})
}

// Tokenize is [protocol.CallTokenize]. It runs beside the steps.
func (e *Engine) Tokenize(prompt protocol.Prompt, encoded *protocol.Encoded) (err error) {
	*encoded, err = e.text.encode(prompt)
	return err
}

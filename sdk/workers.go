package sdk

import (
	"context"
	"sync"
)

// workers runs tasks on a fixed number of goroutines, urgent ones first.
type workers struct {
	mu             sync.Mutex
	changed        sync.Cond
	urgent, normal []func()
	finishing      bool
	tasks, running sync.WaitGroup
}

func startWorkers(n int) *workers {
	w := &workers{}
	w.changed.L = &w.mu
	for range n {
		w.running.Go(func() {
			for task := w.next(); task != nil; task = w.next() {
				task()
			}
		})
	}
	return w
}

// submit runs task once. If ctx ends while it is queued it runs straight away,
// so that a cancelled call can end although every worker is busy.
func (w *workers) submit(ctx context.Context, urgent bool, task func()) {
	w.tasks.Add(1)
	run := func() {
		defer w.tasks.Done()
		task()
	}
	claim := context.AfterFunc(ctx, run)
	queue := &w.normal
	if urgent {
		queue = &w.urgent
	}
	w.mu.Lock()
	*queue = append(*queue, func() {
		if claim() {
			run()
		}
	})
	w.mu.Unlock()
	w.changed.Signal()
}

func (w *workers) next() func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		for _, queue := range []*[]func(){&w.urgent, &w.normal} {
			if len(*queue) > 0 {
				task := (*queue)[0]
				(*queue)[0], *queue = nil, (*queue)[1:]
				return task
			}
		}
		if w.finishing {
			return nil
		}
		w.changed.Wait()
	}
}

// finish waits for every task and ends the goroutines.
func (w *workers) finish() {
	w.tasks.Wait()
	w.mu.Lock()
	w.finishing = true
	w.mu.Unlock()
	w.changed.Broadcast()
	w.running.Wait()
}

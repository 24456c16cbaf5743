package wire

import "sync"

// Outbox queues items for one sender, so that nobody else waits on a stream
// whose peer has stopped reading.
type Outbox[T any] struct {
	mu     sync.Mutex
	items  []T
	closed bool
	wake   chan struct{}
}

// NewOutbox returns an empty outbox.
func NewOutbox[T any]() *Outbox[T] { return &Outbox[T]{wake: make(chan struct{}, 1)} }

// Put queues an item. It never blocks.
func (o *Outbox[T]) Put(item T) { o.change(func() { o.items = append(o.items, item) }) }

// Close makes Drain return once the queue is empty.
func (o *Outbox[T]) Close() { o.change(func() { o.closed = true }) }

// Len returns how many items wait.
func (o *Outbox[T]) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.items)
}

func (o *Outbox[T]) change(f func()) {
	o.mu.Lock()
	f()
	o.mu.Unlock()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// Drain hands everything that has gathered to send, in order, until the outbox
// is closed or send fails.
func (o *Outbox[T]) Drain(send func([]T) error) error {
	for {
		<-o.wake
		o.mu.Lock()
		items, closed := o.items, o.closed
		o.items = nil
		o.mu.Unlock()
		if len(items) > 0 {
			if err := send(items); err != nil {
				return err
			}
		}
		if closed {
			return nil
		}
	}
}

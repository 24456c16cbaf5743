package enginecore

// Reset empties the prefix cache.
func (c *Core) Reset() error { return c.reset(func() {}) }

// Forget is Reset for a purge: the KV events also lose the chunks of a salt, or all chunks if
// that is empty. The prefix cache does not know tenants, so all of it goes.
func (c *Core) Forget(salt string) error { return c.reset(func() { c.options.Events.forget(salt) }) }

func (c *Core) reset(then func()) error {
	return c.betweenSteps(func() {
		c.scheduler.Reset()
		then()
		c.options.Events.announce() // Before the caller hears of it, a replay must have lost the tokens.
	})
}

// betweenSteps has the step loop run a function, and waits for that.
func (c *Core) betweenSteps(run func()) error {
	done := make(chan struct{})
	c.post(command{run: func() {
		run()
		close(done)
	}})
	select {
	case <-done:
		return nil
	case <-c.stopped:
		return ErrStopped
	}
}

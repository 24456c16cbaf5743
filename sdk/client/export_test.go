package client

// ForgetOrderedBatches makes the process look like a plugin that did not declare them.
func (p *Process) ForgetOrderedBatches() { p.opened.OrderedBatches = false }

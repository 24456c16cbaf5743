package kvevents

import "slices"

// Snapshot follows a Take. It returns the events that give a router all that has been
// announced, whatever that router knew before.
func (x *Index) Snapshot() []Event {
	var stored [media][]*block
	// Depth first, so that each sequence makes one event.
	for stack := slices.Collect(x.root.children()); len(stack) > 0; {
		b := stack[len(stack)-1]
		stack = slices.AppendSeq(stack[:len(stack)-1], b.children())
		for medium, announced := range b.announced {
			if announced {
				stored[medium] = append(stored[medium], b)
			}
		}
	}
	events := []Event{{Kind: AllBlocksCleared}}
	for medium := range media {
		events = x.appendStored(events, medium, stored[medium])
	}
	return events
}

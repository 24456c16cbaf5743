package trace

import (
	"cmp"
	"time"
)

// readAgent reads one of kv-cache-tester's conversations with a coding agent. Each
// counts its time from its own start, so they all begin together.
func (r *reader) readAgent(o object) {
	tokensPerID := cmp.Or(r.options.TokensPerID, o.length("block_size", 2))
	// Unless the file says otherwise, its ids mean nothing in another.
	scope := r.count
	if o.text("hash_id_scope") == "global" {
		scope = 0
	}
	r.readAgentRequests(o, 0, false, tokensPerID, scope)
	r.unordered = r.unordered || !o.failed()
}

// readAgentRequests reads the requests of a conversation, or of a sub-agent that was
// spawned at some time. Some files count a sub-agent's times from that, which shows in
// a time before it; relative is set if an enclosing sub-agent has shown so.
func (r *reader) readAgentRequests(agent object, spawned time.Duration, relative bool, tokensPerID int, scope uint64) {
	var origin time.Duration
	for i, o := range agent.objects("requests") {
		o.require("t")
		at := r.moment(o, "t", time.Second)
		if relative || i == 0 && at < spawned {
			origin = spawned
		}
		at = origin + min(at, maxTime-origin)
		if o.has("requests") || o.text("type") == "subagent" {
			r.readAgentRequests(o, at, origin > 0, tokensPerID, scope)
			continue
		}
		o.require("in", "hash_ids")
		record := Record{Timestamp: at, InputLength: o.length("in", 0), OutputLength: o.length("out", 0), TokensPerID: tokensPerID}
		if o.failed() {
			return
		}
		if record.InputLength == 0 {
			continue
		}
		for _, id := range o.ids("hash_ids") {
			record.HashIDs = append(record.HashIDs, derive(scope, id))
		}
		// The length is the provider's count, and the ids are of another tokenizer's
		// blocks, so the two need not agree.
		record.HashIDs = record.HashIDs[:min(len(record.HashIDs), (record.InputLength-1)/tokensPerID+1)]
		r.add(o, r.covered(record))
	}
}

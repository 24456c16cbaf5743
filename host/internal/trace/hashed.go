package trace

import (
	"slices"
	"time"
)

const bailianTokensPerID = 16

// readHashed reads Mooncake's format, and those that grew from it: Qwen-Bailian's,
// aiperf's and our own recordings.
func (r *reader) readHashed(o object) {
	o.require("input_length")
	record := Record{InputLength: o.length("input_length", 1), OutputLength: o.length("output_length", 0), HashIDs: o.ids("hash_ids")}
	if !o.has("output_length") {
		r.assume(assumedOutput)
	}
	unit := time.Millisecond
	r.ids.declare(o.length("block_size", 2), r.values.line)
	if o.has("chat_id") && o.has("parent_chat_id") {
		unit = time.Second
		r.ids.declare(bailianTokensPerID, r.values.line)
	}
	if o.failed() {
		return
	}
	session := o.text("session_id")
	if o.has("hash_ids") {
		r.sizeIDs(o, &record)
	}
	if r.continuesSession(o) {
		record = nextTurn(r.sessions[session], record, o.duration("delay", unit))
	} else {
		record.Timestamp = r.arrive(r.moment(o, "timestamp", unit), o.has("timestamp"))
	}
	if o.failed() {
		return
	}
	record = r.covered(record)
	if session != "" {
		r.sessions[session] = record
	}
	r.add(o, record)
}

func (r *reader) sizeIDs(o object, record *Record) {
	var err error
	record.Line = r.values.line
	record.TokensPerID, err = r.ids.of(*record)
	if err != nil {
		o.fail("hash_ids", "%w", err)
	}
}

// continuesSession reports whether a line is one of aiperf's later turns, which have
// a delay instead of a time.
func (r *reader) continuesSession(o object) bool {
	_, known := r.sessions[o.text("session_id")]
	return known && !o.has("timestamp")
}

// nextTurn places a turn after the one before it. Unless it starts as that did, it
// holds only what is new, and aiperf sends it after the history and the last reply.
func nextTurn(before, turn Record, delay time.Duration) Record {
	turn.Timestamp = before.Timestamp + min(delay, maxTime-before.Timestamp)
	if len(turn.HashIDs) > 0 && turn.HashIDs[0] == before.HashIDs[0] {
		return turn
	}
	turn.InputLength = min(before.InputLength+before.OutputLength+turn.InputLength, maxLength)
	turn.HashIDs = slices.Clone(before.HashIDs)
	turn.TokensPerID = before.TokensPerID
	return turn
}

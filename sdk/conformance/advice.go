package conformance

// advice is the commonest cause of a failure, and its fix.
type advice struct{ cause, fix string }

// adviceFor prefers what is known about a case, if its own rule was the one broken.
func adviceFor(c testCase, rule string) advice {
	if known, ok := caseAdvice[c.name]; ok && rule == c.rule {
		return known
	}
	return ruleAdvice[rule]
}

var caseAdvice = map[string]advice{
	"roundtrip/large":  {"only the first part of a value that the client splits is written or read", "go through every part, or answer TOO_LARGE"},
	"roundtrip/groups": {"only the first run of a call is handled, or a value is found by its position", "go through every run, and name a value by its key alone"},
	"roundtrip/keys":   {"keys are shortened, or used as text", "encode all 32 bytes, for instance in hexadecimal"},
	"start/namespace":  {"the namespace is used as a path or a pattern", "hash it, or escape it"},
	"cancel/stores":    {"a transfer goes on reading its slot after the reply, or a partial value is left under the key", "wait for every transfer before replying, or use the SDK's key-by-key adapter; write a value in one step"},
	"cancel/grace":     {"a loop over the keys, or the store's client, takes no notice of the cancellation", "pass the context to the client and check it between keys, or use the SDK's key-by-key adapter"},
	"options/secret":   {"an error or a log line prints all the options", "name the key, and leave the value out"},
	"options/log":      {"a log line or an error prints the options, a URL or a client's settings", "leave secret values out, at every log level; the host's mask misses one that is encoded"},
	"reset/many":       {"only the first page of a listing is deleted", "follow the continuation token or cursor to the end"},
	"tenants/many":     {"only the first page of a listing is deleted", "follow the continuation token or cursor to the end"},
	"tenants/scope":    {"chunks are found by their label alone", "match the namespace too"},
	"persistence/stop": {"closing removes the store's files or keys, or opening starts from nothing", "leave the values in place; or do not declare persistent"},
	"reset/scope":      {"keys are matched by a prefix or a pattern made of the raw namespace", "start each key with a hash of the namespace, of a fixed length"},
}

var ruleAdvice = map[string]advice{
	"C1":  {"the program is no connector, or prints before the handshake", "call the SDK's serve function first, and log to standard error"},
	"C2":  {"the handshake repeats a version that the host offered", "print a version that the connector speaks"},
	"C3":  {"an option is declared twice, or with a default that cannot be shown", "declare each once, with a JSON default and none for a secret"},
	"C4":  {"opening fails or hangs, or depends on the role or on an earlier process", "answer Open once, for any role and namespace; --log-level debug shows the connector's log"},
	"C5":  {"unknown options are ignored", "refuse them by name"},
	"C6":  {"the connector crashed, waits for a lock or a pool that is used up, or replies on two paths", "reply once on every path, and release what a call took; if the store is only slow, raise --timeout"},
	"C7":  {"a loop over the keys ends early, or uses another call's outcomes", "give one outcome for each key, in order"},
	"C8":  {"a panic, or an error without a message or of the class FATAL", "answer with an ordinary error; --log-level debug shows any stack"},
	"C9":  {"a cancelled call is dropped, or stops half way through a value", "reply to it all the same, and write each value in one step"},
	"C10": {"one read or write is taken for the whole value, or the store gave an error", "read until the slot is full, as io.ReadFull does; for an error, check the options and the store"},
	"C11": {"lookup and load use different names or indexes, or a store replies before its value can be read", "derive the name in one place; declare a flush if stores end in the background"},
	"C12": {"the client's \"not found\" is treated as an error, or as success", "answer MISSING for that key, and go on to the next"},
	"C13": {"a queue, a pool or one request to the store has a fixed limit", "wait for room, and split a long call into several requests"},
	"C14": {"a value is overwritten in place, or a second store is an error", "write under a temporary name and rename, or keep the first value"},
	"C15": {"eviction leaves an index behind, or stores are declined without saying so", "drop the entry with its value, answer FULL without room, or declare declines_stores"},
	"C16": {"the mask is applied to the keys, or a hint is taken for a call", "ignore masks and hints; the keys are already the reachable ones"},
	"C17": {"the stored length decides how much is copied", "copy at most the slot's length"},
	"C18": {"a value is compressed or encrypted in place", "work on a copy"},
	"C19": {"a slot is kept in place of a copy, or a transfer goes on after its call was cancelled", "copy a value before queueing it; wait for every transfer before replying, or use the SDK's key-by-key adapter"},
	"C20": {"a tier or a queued write still has the key, or an absent key is an error", "delete from every tier and queue, and ignore \"not found\""},
	"C21": {"a tier, an index or a queued write outlives the reset", "empty each of them before replying"},
	"C22": {"the flush does not wait for all background work", "wait until the queue is empty and its workers are idle"},
	"C23": {"a level is reported as a count, or a name is not in snake_case", "mark whatever can fall as a gauge"},
	"C24": {"values or their index are written only at a clean stop, or in place", "write them by the flush, under a temporary name that is then renamed; or do not declare persistent"},
	"C25": {"the end of the stream is treated as an error, or closing fails or hangs", "end the open calls, close the store and exit with status 0"},
	"C26": {"calls of an ordered batch go to the usual workers, or are not flushed", "run them on one worker and flush after each; or do not declare ordered_batches"},
	"C27": {"lookups and loads name their sources differently", "name a source only for a hit, in the words that a load uses"},
	"C28": {"an index is read only at the start, a miss is remembered, opening empties the store, or names differ from process to process", "ask the store itself about a key that is not known; or do not declare shared"},
	"C29": {"a file, a response body, a connection or a permit is not released on some path", "release it on every path, misses and cancellations included"},
	"C30": {"a tenant's label is not kept with its chunks, or is missed in a tier or in background work", "keep the whole label for as long as the chunk, and drop by it everywhere"},
	"C31": {"every tenant is reported", "report gauges for the 32 largest"},
	"C32": {"a path that adds or removes chunks sends no notice, or names its source in other words", "notify in the one place that changes the index, under its lock, and only if asked; or do not declare notices"},
	"C33": {"the named peer is dialled as it stands, or an unknown one is an error", "compare it with the configured peers, and otherwise answer as if none was named"},
	"C34": {"reasons are not lined up with the keys, or health is reported loosely", "give one entry for each key, empty unless it failed; name each store once, with an error if it is down"},
}

package conformance

type testCase struct {
	name, rule string
	run        func(*trial)
	// hinted sends a chain ahead of every store and lookup.
	hinted bool
}

const withHints, withoutHints = true, false

// The basic cases come first, so that the first failure names the simplest cause.
// Most that need a process of their own come last, so that the rest share one.
var cases = []testCase{
	{"start/handshake", "C1", handshake, withoutHints},
	{"start/describe", "C3", describe, withoutHints},
	{"start/open", "C4", opensOnce, withoutHints},
	{"roundtrip/sizes", "C10", sizes, withoutHints},
	{"roundtrip/groups", "C10", groups, withoutHints},
	{"roundtrip/keys", "C10", similarKeys, withoutHints},
	{"lookup/agrees", "C11", lookupAgrees, withoutHints},
	{"load/partial", "C12", partialLoad, withoutHints},
	{"delete/keys", "C20", deletion, withoutHints},
	{"roundtrip/large", "C10", largeValues, withoutHints},
	{"calls/results", "C7", results, withoutHints},
	{"calls/errors", "C8", errorClasses, withoutHints},
	{"jobs/concurrent", "C13", concurrentCalls, withoutHints},
	{"jobs/large", "C13", largeCalls, withoutHints},
	{"store/repeated", "C14", repeatedKeys, withoutHints},
	{"store/declined", "C15", declining, withoutHints},
	{"masks/gaps", "C16", masks, withoutHints},
	{"hints/alone", "C16", hintsAlone, withHints},
	{"hints/groups", "C16", groups, withHints},
	{"hints/lookup", "C16", lookupAgrees, withHints},
	{"hints/masks", "C16", masks, withHints},
	{"hints/concurrent", "C16", concurrentCalls, withHints},
	{"window/bounds", "C17", bounds, withoutHints},
	{"window/read-only", "C18", readOnlySlots, withoutHints},
	{"window/late-read", "C19", lateRead, withoutHints},
	{"reset/empties", "C21", resetEmpties, withoutHints},
	{"reset/many", "C21", resetMany, withoutHints},
	{"flush/waits", "C22", flushWaits, withoutHints},
	{"stats/figures", "C23", statistics, withoutHints},
	{"ordered/sequence", "C26", orderedSequence, withoutHints},
	{"ordered/cancel", "C26", orderedCancellation, withoutHints},
	{"lookup/sources", "C27", lookupSources, withoutHints},
	{"peers/named", "C33", namedPeers, withoutHints},
	{"tenants/drop", "C30", tenantDropped, withoutHints},
	{"tenants/figures", "C31", tenantFigures, withoutHints},
	{"calls/cancel", "C9", cancelQueued, withoutHints},
	{"cancel/loads", "C9", cancelLoads, withoutHints},
	{"cancel/stores", "C9", cancelStores, withoutHints},
	{"cancel/grace", "C9", cancelGrace, withoutHints},
	{"resources/leaks", "C29", resourceLeaks, withoutHints},
	{"resources/memory", "C29", memoryGrowth, withoutHints},
	{"pressure/plain", "C15", pressure, withoutHints},
	{"pressure/hinted", "C15", pressure, withHints},
	{"notices/changes", "C32", noticesOfChanges, withoutHints},
	{"notices/reset", "C32", noticesOfReset, withoutHints},
	{"notices/evictions", "C32", noticesOfEvictions, withoutHints},
	{"failures/reasons", "C34", failureReasons, withoutHints},
	{"failures/health", "C34", healthOfStores, withoutHints},
	{"window/wrong-length", "C17", wrongLength, withoutHints},
	{"window/late-write", "C19", lateWrite, withoutHints},
	{"calls/one-ending", "C6", oneEnding, withoutHints},
	{"reset/scope", "C21", resetScope, withoutHints},
	{"shared/live", "C28", sharedLive, withoutHints},
	{"persistence/sigkill", "C24", persistence, withoutHints},
	{"tenants/restart", "C30", tenantDroppedLater, withoutHints},
	{"stop/clean", "C25", cleanExit, withoutHints},
	{"start/versions", "C2", versions, withoutHints},
	{"start/namespace", "C4", oddNamespace, withoutHints},
	{"start/roles", "C4", roles, withoutHints},
	{"options/unknown", "C5", unknownOption, withoutHints},
	{"options/secret", "C5", secretInRefusal, withoutHints},
	{"options/log", "C5", secretInLog, withoutHints},
}

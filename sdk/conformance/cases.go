package conformance

type testCase struct {
	// rule is the one that the case is most about.
	name, rule string
	run        func(*trial)
}

// The basic cases come first, so that the first failure names the simplest cause.
// A scripted case is here only for what a random history would seldom or never reach.
var cases = []testCase{
	{"start/handshake", "C1", handshake},
	{"start/describe", "C3", describe},
	{"roundtrip/sizes", "C10", sizes},
	{"roundtrip/keys", "C10", similarKeys},
	{"calls/errors", "C8", errorClasses},
	{"window/wrong-length", "C17", wrongLength},
	{"history/simple", "C11", oneAtATime},
	{"history/bursts", "C13", bursts},
	{"history/one-key", "C14", oneKey},
	{"history/cancel", "C9", cancellations},
	{"history/erase", "C30", erasures},
	{"history/restart", "C24", restarts},
	{"history/shared", "C28", twoProcesses},
	{"history/namespaces", "C21", twoNamespaces},
	{"history/pressure", "C15", pressure},
	{"roundtrip/large", "C10", largeValues},
	{"ordered/sequence", "C26", orderedSequence},
	{"ordered/cancel", "C26", orderedCancellation},
	{"lookup/sources", "C27", lookupSources},
	{"peers/named", "C33", namedPeers},
	{"reset/many", "C21", resetMany},
	{"tenants/many", "C30", tenantWithManyKeys},
	{"tenants/figures", "C31", tenantFigures},
	{"cancel/loads", "C9", cancelLoads},
	{"cancel/stores", "C9", cancelStores},
	{"cancel/large", "C19", cancelLarge},
	{"kill/stores", "C24", killStores},
	{"jobs/large", "C13", largeCalls},
	{"cancel/grace", "C9", cancelGrace},
	{"resources/leaks", "C29", resourceLeaks},
	{"resources/soak", "C29", soak},
	{"reset/scope", "C21", resetScope},
	{"stop/clean", "C25", cleanExit},
	{"start/versions", "C2", versions},
	{"start/namespace", "C4", oddNamespace},
	{"start/roles", "C4", roles},
	{"outage/start", "C5", downAtTheStart},
	{"outage/midway", "C8", downMidway},
	{"outage/idle", "C8", downWhileIdle},
	{"options/unknown", "C5", unknownOption},
	{"options/secret", "C5", secretInRefusal},
	{"options/log", "C5", secretInLog},
}

package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Version is the release of NIXL whose C API this file describes. The wheel has no
// header for it; the signatures are those of src/bindings/rust/wrapper.h in its source.
const Version = "1.5.2"

const libraryName = "libnixl_capi.so"

// handle is an opaque pointer of NIXL's.
type handle uintptr

// status is what every function returns. Errors are negative.
type status int32

const (
	success    status = 0
	inProgress status = 1
)

func (s status) err(doing string) error {
	if s >= success {
		return nil
	}
	return fmt.Errorf("NIXL failed to %s (status %d)", doing, s)
}

// Values of the C API's enums.
const (
	hostMemory    = 0
	readOperation = 0
	readWriteLock = 2
)

// agentConfig has the layout of the C API's.
type agentConfig struct {
	progressThread      bool
	_                   bool  // Whether to run NIXL's own listener,
	_                   int32 // and its port.
	threadSync          int32
	workers             uint32
	progressDelayMicros uint64
	_                   uint64 // The listener's delay.
	_                   bool   // Telemetry.
}

type library struct {
	createAgent    func(name string, config *agentConfig, agent *handle) status
	destroyAgent   func(agent handle) status
	createParams   func(params *handle) status
	destroyParams  func(params handle) status
	createBackend  func(agent handle, plugin string, params handle, backend *handle) status
	destroyBackend func(backend handle) status

	createRegions  func(memory int32, list *handle) status
	addRegion      func(list handle, address, length, device uint64, metadata uintptr, metadataLength uint64) status
	destroyRegions func(list handle) status
	register       func(agent, list, options handle) status
	deregister     func(agent, list, options handle) status

	localMetadata    func(agent handle, data *unsafe.Pointer, length *uint64) status
	loadRemote       func(agent handle, data []byte, length uint64, name *unsafe.Pointer) status
	checkRemote      func(agent handle, name string, list handle) status
	invalidateRemote func(agent handle, name string) status

	createExtents  func(memory int32, list *handle) status
	addExtent      func(list handle, address, length, device uint64) status
	destroyExtents func(list handle) status

	createRequest  func(agent handle, operation int32, local, remote handle, name string, request *handle, options handle) status
	postRequest    func(agent, request, options handle) status
	requestStatus  func(agent, request handle) status
	releaseRequest func(agent, request handle) status
	destroyRequest func(request handle) status

	free func(unsafe.Pointer)
}

// locate turns a directory into the library inside it: either directly, or where
// the wheel has it. Without a path, the dynamic loader searches.
func locate(path string) string {
	if path == "" {
		return libraryName
	}
	for _, dir := range []string{"", ".nixl_cu12.mesonpy.libs", ".nixl_cu13.mesonpy.libs"} {
		file := filepath.Join(path, dir, libraryName)
		if _, err := os.Stat(file); err == nil {
			return file
		}
	}
	return path
}

func loadLibrary(path string) (*library, error) {
	loaded, err := purego.Dlopen(locate(path), purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, err
	}
	l := &library{}
	for name, function := range map[string]any{
		"nixl_capi_create_configured_agent": &l.createAgent,
		"nixl_capi_destroy_agent":           &l.destroyAgent,
		"nixl_capi_create_params":           &l.createParams,
		"nixl_capi_destroy_params":          &l.destroyParams,
		"nixl_capi_create_backend":          &l.createBackend,
		"nixl_capi_destroy_backend":         &l.destroyBackend,
		"nixl_capi_create_reg_dlist":        &l.createRegions,
		"nixl_capi_reg_dlist_add_desc":      &l.addRegion,
		"nixl_capi_destroy_reg_dlist":       &l.destroyRegions,
		"nixl_capi_register_mem":            &l.register,
		"nixl_capi_deregister_mem":          &l.deregister,
		"nixl_capi_get_local_md":            &l.localMetadata,
		"nixl_capi_load_remote_md":          &l.loadRemote,
		"nixl_capi_check_remote_md":         &l.checkRemote,
		"nixl_capi_invalidate_remote_md":    &l.invalidateRemote,
		"nixl_capi_create_xfer_dlist":       &l.createExtents,
		"nixl_capi_xfer_dlist_add_desc":     &l.addExtent,
		"nixl_capi_destroy_xfer_dlist":      &l.destroyExtents,
		"nixl_capi_create_xfer_req":         &l.createRequest,
		"nixl_capi_post_xfer_req":           &l.postRequest,
		"nixl_capi_get_xfer_status":         &l.requestStatus,
		"nixl_capi_release_xfer_req":        &l.releaseRequest,
		"nixl_capi_destroy_xfer_req":        &l.destroyRequest,
		"free":                              &l.free,
	} {
		address, err := purego.Dlsym(loaded, name)
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function, address)
	}
	return l, nil
}

// dropInheritedSettings removes what was meant for an engine's own NIXL agent. With it,
// ours would serve telemetry on every interface, take that agent's port, or join its etcd.
func dropInheritedSettings() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "NIXL_TELEMETRY_") || strings.HasPrefix(name, "NIXL_ETCD_") {
			_ = os.Unsetenv(name) // It fails only for a bad name.
		}
	}
	_ = os.Setenv("NIXL_TELEMETRY_ENABLE", "n") // This overrides NIXL's own file too.
}

// configureUCX sets what the operator has not. UCX reads its environment as it is loaded.
func configureUCX(loopbackOnly bool) {
	defaults := map[string]string{
		// Its signal handlers would replace the Go runtime's.
		"UCX_ERROR_SIGNALS": "",
		"UCX_DEBUG_SIGNO":   "0",
		// The host's log is standard error.
		"UCX_LOG_FILE": "stderr",
		// It would connect under the agent's lock, so a peer behind a firewall would stop all others.
		"UCX_TCP_CONN_NB": "y",
	}
	if loopbackOnly {
		defaults["UCX_NET_DEVICES"] = "lo" // Otherwise it listens on every interface.
	}
	for name, value := range defaults {
		if _, given := os.LookupEnv(name); !given {
			_ = os.Setenv(name, value) // It fails only for a bad name.
		}
	}
}

package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

// The codes with which a purge is refused because it was meant for another cache.
const (
	CodeOtherNamespace = "other_namespace"
	CodeOtherConnector = "other_connector"
	CodeOtherStores    = "other_stores"
)

// CodePurgeFailed is that of a purge that was taken on, and left a part.
const CodePurgeFailed = "purge_failed"

const mostPurgeBytes = 1 << 20

// PurgeRequest is the body of a purge. The salt travels there, since URLs end up in logs.
type PurgeRequest struct {
	// Salt, if not empty, limits the purge to one tenant.
	Salt string `json:"cache_salt,omitempty"`
	// Namespace, if not empty, must be the host's own.
	Namespace string `json:"namespace,omitempty"`
	// StoreDigest, if not empty, limits the purge to a host whose connector has this digest
	// or EngineDigest, or has no store outside Directories.
	StoreDigest  string   `json:"store_digest,omitempty"`
	EngineDigest string   `json:"engine_digest,omitempty"`
	Directories  []string `json:"directories,omitempty"`
}

// PurgeReply says what a host did. It has a Connector if the host took the purge on.
type PurgeReply struct {
	Success   bool              `json:"success"`
	Namespace string            `json:"namespace"`
	Tenant    string            `json:"tenant,omitempty"`
	Connector *connector.Purged `json:"connector"`
	// Directories are those in which the connector keeps chunks.
	Directories []string `json:"directories,omitempty"`
	// StoreDigest is that of the host's connector, if the request had one.
	StoreDigest string `json:"store_digest,omitempty"`
	// KeptBy names an engine whose own memory the host cannot empty.
	KeptBy string `json:"kept_by,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

// Purge empties the namespace or one tenant of it, for as long as ctx allows. Its error
// says that it was refused, and the reply's that a part was not emptied.
//
// The connector is purged only once its last job has ended, so no store can bring back
// what came before.
func (h *Host) Purge(ctx context.Context, request PurgeRequest) (PurgeReply, error) {
	h.changing.Lock()
	defer h.changing.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.running, cancel)()

	tenant := kv.TenantOf(h.config.Cache, request.Salt)
	reply := PurgeReply{Namespace: h.config.Cache.Namespace, Connector: &connector.Purged{}, Directories: connector.Directories(h.config.Connector)}
	if request.StoreDigest != "" {
		reply.StoreDigest = connector.StoreDigest(h.config.Connector)
	}
	if err := h.checkMeant(request, reply); err != nil {
		return reply, err
	}

	logger := h.options.Logger
	if !tenant.IsZero() {
		reply.Tenant = tenant.String()
		logger = logger.With("tenant", reply.Tenant)
	}
	if h.options.Forget == nil {
		reply.KeptBy = h.options.Engine.Name
	}
	err := h.paused(connector.AbandonLoads, func() (err error) {
		if h.options.Forget != nil {
			err = h.options.Forget(request.Salt)
		}
		if err == nil && h.config.Connector.Enabled() {
			*reply.Connector, err = h.purgeConnector(ctx, tenant)
		}
		return err
	})
	switch {
	case err == nil:
		logger.Warn("purged the cache")
		reply.Success = true
	case h.running.Err() != nil:
		return reply, ErrStopping
	default:
		logger.Error("a purge was incomplete", "error", err)
		reply.Error = refuse(http.StatusServiceUnavailable, CodePurgeFailed, "%v", err)
	}
	return reply, nil
}

// checkMeant refuses a purge that would empty a store that it did not name, since a connector
// is purged as a whole.
func (h *Host) checkMeant(request PurgeRequest, own PurgeReply) error {
	unnamed := slices.DeleteFunc(slices.Clone(own.Directories), func(dir string) bool { return slices.Contains(request.Directories, dir) })
	switch {
	case request.Namespace != "" && request.Namespace != own.Namespace:
		return refuse(http.StatusConflict, CodeOtherNamespace, "it serves namespace %q", own.Namespace)
	case own.StoreDigest == request.StoreDigest || own.StoreDigest == request.EngineDigest:
		return nil
	case len(unnamed) == len(own.Directories):
		return refuse(http.StatusConflict, CodeOtherConnector, "its connector has other settings")
	case len(unnamed) > 0 || !h.config.Connector.OnlyOffloads():
		return refuse(http.StatusConflict, CodeOtherStores, "it shares the disk, but its settings differ and it has other stores too")
	}
	return nil
}

func (h *Host) purgeConnector(ctx context.Context, tenant sdk.Tenant) (connector.Purged, error) {
	spec := h.session.Spec()
	restarting, cancel := context.WithTimeout(ctx, spec.JobTimeout)
	defer cancel()
	plugin, err := h.session.Await(restarting)
	if err != nil {
		return connector.Purged{ID: spec.ID}, errors.New("it is not running")
	}
	h.history.purge(tenant)
	return plugin.Purge(ctx, tenant)
}

func (h *Host) servePurge(w http.ResponseWriter, r *http.Request) error {
	request, err := readPurge(w, r)
	if err != nil {
		return err
	}
	reply, err := h.Purge(r.Context(), request)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if reply.Error != nil {
		status = reply.Error.Status
	}
	writeJSON(w, status, reply)
	return nil
}

// readPurge ignores nothing: a salt that was misspelt or left empty would widen the
// purge to every tenant.
func readPurge(w http.ResponseWriter, r *http.Request) (request PurgeRequest, err error) {
	if r.URL.RawQuery != "" {
		return request, refuse(http.StatusBadRequest, "unsupported_parameter", `this route takes no query; send {"cache_salt": "SALT"} as the body`)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mostPurgeBytes))
	var fields map[string]json.RawMessage
	if err == nil && len(bytes.TrimSpace(body)) == 0 {
		return request, nil
	}
	if err != nil || json.Unmarshal(body, &fields) != nil || fields == nil {
		return request, refuse(http.StatusBadRequest, "invalid_json", "the body must be one JSON object of at most 1 MiB")
	}
	into := map[string]any{
		"cache_salt": &request.Salt, "namespace": &request.Namespace,
		"store_digest": &request.StoreDigest, "engine_digest": &request.EngineDigest, "directories": &request.Directories,
	}
	for name, value := range fields {
		if into[name] == nil {
			return request, unsupported(name, "cache_salt", "namespace")
		}
		if json.Unmarshal(value, into[name]) != nil {
			return request, badParam(name, "has the wrong type")
		}
	}
	if fields["cache_salt"] != nil && request.Salt == "" {
		return request, badParam("cache_salt", "must not be empty; leave it out to purge every tenant")
	}
	return request, nil
}

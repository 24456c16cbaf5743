package api

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/host/internal/enginecore"
	"github.com/kvhost/kvhost/sdk"
)

// PurgePath is the route that kvhost purge calls.
const PurgePath = "/admin/purge"

// The codes with which a purge is refused because it was meant for another cache.
const (
	CodeOtherNamespace = "other_namespace"
	CodeOtherConnector = "other_connector"
)

// PurgeRequest is the body of a purge. The salt travels there, since URLs end up in logs.
type PurgeRequest struct {
	// Salt, if not empty, limits the purge to one tenant.
	Salt string `json:"cache_salt,omitempty"`
	// These two, if not empty, must be the server's own.
	Namespace   string `json:"namespace,omitempty"`
	StoreDigest string `json:"store_digest,omitempty"`
}

// PurgeReply can hold any answer to a purge. The prefix cache was emptied if it has a Connector.
type PurgeReply struct {
	Success   bool              `json:"success"`
	Tenant    string            `json:"tenant,omitempty"`
	Connector *connector.Purged `json:"connector"`
	Error     *apiError         `json:"error,omitempty"`
}

func (s *Server) purge(w http.ResponseWriter, r *http.Request) error {
	request, err := s.readPurge(w, r)
	if err != nil {
		return err
	}
	// No reload may change the connector between the check and the purge.
	s.reloads.mu.Lock()
	defer s.reloads.mu.Unlock()
	namespace := s.config.Cache.Namespace
	switch {
	case request.Namespace != "" && request.Namespace != namespace:
		return refuse(http.StatusConflict, CodeOtherNamespace, "it serves namespace %q", namespace)
	case request.StoreDigest != "" && request.StoreDigest != connector.StoreDigest(s.reloads.connector):
		return refuse(http.StatusConflict, CodeOtherConnector, "its connector has other settings")
	}

	purged, err := s.core.Purge(r.Context(), request.Salt)
	if errors.Is(err, enginecore.ErrStopped) || errors.Is(err, context.Canceled) {
		return err
	}
	s.answerPurge(w, kv.TenantOf(s.config.Cache, request.Salt), purged, err)
	return nil
}

func (s *Server) answerPurge(w http.ResponseWriter, tenant sdk.Tenant, purged connector.Purged, err error) {
	reply := PurgeReply{Success: err == nil, Connector: &purged}
	logger := s.logger
	if !tenant.IsZero() {
		reply.Tenant = tenant.String()
		logger = logger.With("tenant", reply.Tenant)
	}
	if err == nil {
		logger.Warn("purged the cache")
		writeJSON(w, http.StatusOK, reply)
		return
	}
	logger.Error("a purge was incomplete", "error", err)
	reply.Error = refuse(http.StatusServiceUnavailable, "purge_failed", "%v", err)
	s.metrics.errors.WithLabelValues(reply.Error.Code).Inc()
	writeJSON(w, reply.Error.status, reply)
}

// readPurge ignores nothing: a salt that was misspelt or left empty would widen the
// purge to every tenant.
func (s *Server) readPurge(w http.ResponseWriter, r *http.Request) (request PurgeRequest, err error) {
	if r.URL.RawQuery != "" {
		return request, refuse(http.StatusBadRequest, "unsupported_parameter", `this route takes no query; send {"cache_salt": "SALT"} as the body`)
	}
	body, err := s.readBody(w, r)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return request, err
	}
	f, err := parseFields(body)
	if err != nil {
		return request, err
	}
	_, salted := f.values["cache_salt"]
	request = PurgeRequest{Salt: f.text("cache_salt"), Namespace: f.text("namespace"), StoreDigest: f.text("store_digest")}
	f.check(!salted || request.Salt != "", "cache_salt", "must not be empty; leave it out to purge every tenant")
	for key := range f.values {
		f.fail(unsupported(key, "use cache_salt or namespace"))
	}
	return request, *f.problem
}

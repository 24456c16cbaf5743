package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/kvhost/kvhost/config"
)

// access is who may use a route.
type access uint8

const (
	// clients have server.api_key. It is the zero value, so unknown routes need it too.
	clients access = iota
	anyone
	// admins have server.admin_key. Where none is set, every client is one.
	admins
)

// check refuses a request whose bearer token does not open the route. The admin key opens all.
func (a access) check(w http.ResponseWriter, r *http.Request, keys config.Server) error {
	if a == anyone || bears(r, keys.AdminKey) {
		return nil
	}
	isClient := bears(r, keys.APIKey)
	needsAdmin := a == admins && keys.AdminKey != ""
	switch {
	case needsAdmin && isClient:
		return refuse(http.StatusForbidden, "invalid_admin_key", "%s needs the admin key (server.admin_key), not the API key", r.URL.Path)
	case needsAdmin:
		w.Header().Set("WWW-Authenticate", "Bearer")
		return refuse(http.StatusUnauthorized, "invalid_admin_key", "send the server's admin key as Authorization: Bearer KEY")
	case isClient || keys.APIKey == "":
		return nil
	}
	w.Header().Set("WWW-Authenticate", "Bearer")
	return refuse(http.StatusUnauthorized, "invalid_api_key", "send the server's API key as Authorization: Bearer KEY")
}

// bears reports whether a key is set and is the request's bearer token. Comparing
// digests hides the key's length as well.
func bears(r *http.Request, key string) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given := sha256.Sum256([]byte(token))
	want := sha256.Sum256([]byte(key))
	return key != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], want[:]) == 1
}

package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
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
	// owners may empty the store. They have server.admin_key, or else they are on the
	// machine of a server that has no keys.
	owners
)

// check refuses a request whose bearer token does not open the route. The admin key opens all.
func (a access) check(w http.ResponseWriter, r *http.Request, keys config.Server) error {
	if a == anyone || bears(r, keys.AdminKey) {
		return nil
	}
	isClient := bears(r, keys.APIKey)
	needsAdmin := a >= admins && keys.AdminKey != ""
	switch {
	case needsAdmin && isClient:
		return refuse(http.StatusForbidden, "invalid_admin_key", "%s needs the admin key (server.admin_key), not the API key", r.URL.Path)
	case needsAdmin:
		w.Header().Set("WWW-Authenticate", "Bearer")
		return refuse(http.StatusUnauthorized, "invalid_admin_key", "send the server's admin key as Authorization: Bearer KEY")
	case !isClient && keys.APIKey != "":
		w.Header().Set("WWW-Authenticate", "Bearer")
		return refuse(http.StatusUnauthorized, "invalid_api_key", "send the server's API key as Authorization: Bearer KEY")
	case a == owners && (isClient || !isLocal(r, keys.Listen)):
		return refuse(http.StatusForbidden, "invalid_admin_key", "emptying the store needs an admin key, and this server has none; set server.admin_key")
	case a >= admins && !isClient && isOthersPage(r, keys.Listen):
		return refuse(http.StatusForbidden, "cross_origin", "%s does not answer web pages of other origins", r.URL.Path)
	}
	return nil
}

var sameOrigin http.CrossOriginProtection

// isOthersPage reports whether a browser sent a request for a page that is not surely this
// server's. Browsers put an Origin on every POST. Other programs may use any name.
func isOthersPage(r *http.Request, listen string) bool {
	return sameOrigin.Check(r) != nil || r.Header.Get("Origin") != "" && !namesThisServer(r, listen)
}

// isLocal reports whether a request was made on this machine, for this server.
func isLocal(r *http.Request, listen string) bool {
	// A proxy on this machine speaks for others.
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"} {
		if r.Header.Get(header) != "" {
			return false
		}
	}
	from := net.ParseIP(hostOf(r.RemoteAddr))
	to, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if !from.IsLoopback() && (to == nil || !from.Equal(to.IP)) {
		return false
	}
	return namesThisServer(r, listen)
}

// namesThisServer is false for a web page that has pointed its own name at the server, and
// so is of the same origin.
func namesThisServer(r *http.Request, listen string) bool {
	name := hostOf(r.Host)
	return net.ParseIP(name) != nil || strings.EqualFold(name, "localhost") || name != "" && strings.EqualFold(name, hostOf(listen))
}

func hostOf(address string) string { return (&url.URL{Host: address}).Hostname() }

// bears reports whether a key is set and is the request's bearer token. Comparing
// digests hides the key's length as well.
func bears(r *http.Request, key string) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given := sha256.Sum256([]byte(token))
	want := sha256.Sum256([]byte(key))
	return key != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], want[:]) == 1
}

package api

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/kvhost/kvhost/config"
)

func TestWhichKeyOpensWhichRoute(t *testing.T) {
	const ok, unknown, forbidden = http.StatusOK, http.StatusUnauthorized, http.StatusForbidden
	type statuses struct{ client, admin int }
	for name, c := range map[string]struct {
		apiKey, adminKey string
		byToken          map[string]statuses
	}{
		"no key":        {"", "", map[string]statuses{"": {ok, ok}, "other": {ok, ok}}},
		"an API key":    {"api", "", map[string]statuses{"": {unknown, unknown}, "api": {ok, ok}}},
		"an admin key":  {"", "admin", map[string]statuses{"": {ok, unknown}, "other": {ok, unknown}, "admin": {ok, ok}}},
		"both the keys": {"api", "admin", map[string]statuses{"": {unknown, unknown}, "api": {ok, forbidden}, "admin": {ok, ok}}},
	} {
		t.Run(name, func(t *testing.T) {
			h := start(t, func(settings *config.Config) {
				settings.Server.APIKey = c.apiKey
				settings.Server.AdminKey = c.adminKey
			})
			for token, want := range c.byToken {
				h.key = token
				h.expect(h.get("/health"), ok, "")
				h.expect(h.post(textPath, `{"prompt": "a"}`), want.client, "")
				h.expect(h.post("/reset_prefix_cache", ""), want.admin, "")
			}
		})
	}
}

func TestWhoMayEmptyTheStore(t *testing.T) {
	const local, remote = "127.0.0.1:40000", "192.0.2.7:40000"
	type headers = map[string]string
	for name, c := range map[string]struct {
		apiKey, adminKey string
		from             string
		headers          headers
		may              bool
	}{
		"a local caller":                 {from: local, may: true},
		"one over IPv6":                  {from: "[::1]:40000", headers: headers{"Host": "[::1]:8000"}, may: true},
		"one that says localhost":        {from: local, headers: headers{"Host": "localhost:8000"}, may: true},
		"a page of the same origin":      {from: local, headers: headers{"Origin": "http://127.0.0.1:8000"}, may: true},
		"an admin on the network":        {adminKey: "admin", from: remote, headers: headers{"Authorization": "Bearer admin"}, may: true},
		"a stranger on the network":      {from: remote},
		"a client on the network":        {apiKey: "api", from: remote, headers: headers{"Authorization": "Bearer api"}},
		"a local client":                 {apiKey: "api", from: local, headers: headers{"Authorization": "Bearer api"}},
		"a stranger behind a proxy":      {from: local, headers: headers{"X-Forwarded-For": "192.0.2.7"}},
		"a page of another origin":       {from: local, headers: headers{"Origin": "https://pages.example"}},
		"a page of another site":         {from: local, headers: headers{"Sec-Fetch-Site": "cross-site"}},
		"a page whose name is 127.0.0.1": {from: local, headers: headers{"Host": "pages.example:8000", "Origin": "http://pages.example:8000"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := start(t, func(settings *config.Config) {
				settings.Server.APIKey = c.apiKey
				settings.Server.AdminKey = c.adminKey
			})
			h.expect(h.get("/health"), http.StatusOK, "")
			for _, path := range []string{"/admin/purge", "/reset_prefix_cache?reset_external=true"} {
				request := httptest.NewRequest(http.MethodPost, "http://127.0.0.1:8000"+path, nil)
				request.RemoteAddr = c.from
				request.Host = cmp.Or(c.headers["Host"], request.Host)
				for header, value := range c.headers {
					request.Header.Set(header, value)
				}
				reply := httptest.NewRecorder()
				h.ServeHTTP(reply, request)
				if want := map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[c.may]; reply.Code != want {
					t.Errorf("%s: got %d %s, want %d", path, reply.Code, reply.Body, want)
				}
			}
		})
	}
}

func TestWhoMayChangeAServerWithoutKeys(t *testing.T) {
	h := start(t, func(*config.Config) {})
	h.expect(h.get("/health"), http.StatusOK, "")
	for name, c := range map[string]struct {
		host, origin string
		may          bool
	}{
		"a program that uses the machine's name": {"gpu.example:8000", "", true},
		"a page of the server's own address":     {"127.0.0.1:8000", "http://127.0.0.1:8000", true},
		"a page of another origin":               {"127.0.0.1:8000", "http://pages.example", false},
		"a page whose name leads to the server":  {"pages.example:8000", "http://pages.example:8000", false},
	} {
		for _, path := range []string{"/admin/reload", "/reset_prefix_cache"} {
			request := httptest.NewRequest(http.MethodPost, "http://"+c.host+path, nil)
			if c.origin != "" {
				request.Header.Set("Origin", c.origin)
			}
			reply := httptest.NewRecorder()
			h.ServeHTTP(reply, request)
			if (reply.Code != http.StatusForbidden) != c.may {
				t.Errorf("%s, %s: got %d %s", name, path, reply.Code, reply.Body)
			}
		}
	}
}

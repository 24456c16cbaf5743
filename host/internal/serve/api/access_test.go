package api

import (
	"net/http"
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

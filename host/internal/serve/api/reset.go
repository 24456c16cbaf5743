package api

import (
	"net/http"
	"strconv"
)

func (s *Server) reset(w http.ResponseWriter, r *http.Request) error {
	external := false
	for key, values := range r.URL.Query() {
		set, err := strconv.ParseBool(values[0])
		switch {
		case key != "reset_external" && key != "reset_running_requests": // They always are.
			return unsupported(key, "leave it out")
		case err != nil:
			return badParam(key, "must be true or false")
		}
		external = external || set && key == "reset_external"
	}
	if external {
		if err := owners.check(w, r, *s.keys.Load()); err != nil {
			return err
		}
	}
	// Ignoring a body that asks for reset_external would report a false success.
	if r.ContentLength != 0 {
		if body, err := s.readBody(w, r); err != nil || len(body) > 0 && !sameJSON(body, "{}") {
			return refuse(http.StatusBadRequest, "invalid_value", "this route takes no body; use ?reset_external=true")
		}
	}
	if err := s.resetCaches(r.Context(), external); err != nil {
		return refuse(http.StatusServiceUnavailable, "reset_failed", "%v", err)
	}
	writeJSON(w, http.StatusOK, object{"success": true})
	return nil
}

package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The routes, on the socket and under serve alike.
const (
	statusPath  = "/admin/status"
	explainPath = "/admin/explain"
	recordPath  = "/admin/record"
	purgePath   = "/admin/purge"
	// ReloadPath is the only one that neither empties the store nor shows what others have asked.
	ReloadPath = "/admin/reload"
)

// Route answers one path. Whoever mounts it checks the caller and the method, and sends its error.
type Route struct {
	Method string
	Handle func(http.ResponseWriter, *http.Request) error
}

// Routes returns what an admin may call, by path.
func (h *Host) Routes() map[string]Route {
	return map[string]Route{
		statusPath:  {http.MethodGet, h.serveStatus},
		ReloadPath:  {http.MethodPost, h.serveReload},
		purgePath:   {http.MethodPost, h.servePurge},
		explainPath: {http.MethodGet, h.serveExplain},
		recordPath:  {http.MethodPost, h.serveRecord},
	}
}

// handler is the socket's. Whoever can reach that is the host's own user.
func (h *Host) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", h.serveMetrics)
	for path, route := range h.Routes() {
		mux.HandleFunc(route.Method+" "+path, func(w http.ResponseWriter, r *http.Request) {
			if err := route.Handle(w, r); err != nil {
				refusal := AsError(err)
				writeJSON(w, refusal.Status, errorBody{refusal})
			}
		})
	}
	return mux
}

// Error is a refusal, with the fields of OpenAI's errors.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"message"`
	Code    string `json:"code"`
	Param   string `json:"param,omitempty"`
}

type errorBody struct {
	Error *Error `json:"error"`
}

func (e *Error) Error() string { return e.Message }

func refuse(status int, code, format string, values ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, values...)}
}

func badParam(param, problem string) *Error {
	return &Error{Status: http.StatusBadRequest, Code: "invalid_value", Param: param, Message: param + ": " + problem}
}

func unsupported(param string, known ...string) *Error {
	e := badParam(param, "is not supported; use "+strings.Join(known, " or "))
	e.Code = "unsupported_parameter"
	return e
}

// AsError returns what to answer for a route's error.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, ErrStopping) || errors.Is(err, context.Canceled) {
		return refuse(http.StatusServiceUnavailable, "server_stopping", "%v", ErrStopping)
	}
	return refuse(http.StatusInternalServerError, "internal_error", "%v", err)
}

// readFlags reads a query that may have only these booleans.
func readFlags(query url.Values, names ...string) (set map[string]bool, err error) {
	set = map[string]bool{}
	for name := range query {
		if !slices.Contains(names, name) {
			return nil, unsupported(name, names...)
		}
		if set[name], err = strconv.ParseBool(query.Get(name)); err != nil {
			return nil, badParam(name, "must be true or false")
		}
	}
	return set, nil
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // A write that fails ends the request.
}

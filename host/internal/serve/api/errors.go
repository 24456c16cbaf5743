package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/core/scheduler"
	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

// statusClientGone is nginx's status for an answer that nobody will read.
const statusClientGone = 499

// apiError is an error as OpenAI's clients expect it.
type apiError struct {
	status  int
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

type errorBody struct {
	Error *apiError `json:"error"`
}

func (e *apiError) Error() string { return e.Message }

func refuse(status int, code, format string, values ...any) *apiError {
	e := &apiError{status: status, Message: fmt.Sprintf(format, values...), Type: "invalid_request_error", Code: code}
	switch {
	case status >= http.StatusInternalServerError:
		e.Type = "server_error"
	case status == http.StatusTooManyRequests:
		e.Type = "rate_limit_error"
	}
	return e
}

// badParam refuses a request for one of its fields.
func badParam(param, format string, values ...any) *apiError {
	e := refuse(http.StatusBadRequest, "invalid_value", "%s: %s", param, fmt.Sprintf(format, values...))
	e.Param = &param
	return e
}

func unsupported(param, fix string) *apiError {
	e := badParam(param, "is not supported; %s", fix)
	e.Code = "unsupported_parameter"
	return e
}

func asAPIError(err error) *apiError {
	if e, ok := errors.AsType[*apiError](err); ok {
		return e
	}
	if e, ok := errors.AsType[*control.Error](err); ok {
		refusal := refuse(e.Status, e.Code, "%s", e.Message)
		if e.Param != "" {
			refusal.Param = &e.Param
		}
		return refusal
	}
	switch {
	case errors.Is(err, scheduler.ErrTooLong), errors.Is(err, engine.ErrTooLong):
		return refuse(http.StatusBadRequest, "context_length_exceeded", "%v", err)
	case errors.Is(err, scheduler.ErrLoadFailed):
		return refuse(http.StatusInternalServerError, "kv_load_failed", "%v", err)
	case errors.Is(err, engine.ErrFailed):
		return refuse(http.StatusInternalServerError, "engine_failed", "%v", err)
	case errors.Is(err, engine.ErrDown):
		return refuse(http.StatusServiceUnavailable, "engine_down", "%v", err)
	case errors.Is(err, enginecore.ErrStopped), errors.Is(err, control.ErrStopping):
		return refuse(http.StatusServiceUnavailable, "server_stopping", "%v", err)
	case errors.Is(err, context.Canceled):
		return refuse(statusClientGone, "client_gone", "the client has gone")
	}
	return refuse(http.StatusInternalServerError, "internal_error", "%v", err)
}

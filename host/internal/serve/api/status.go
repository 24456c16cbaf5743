package api

import (
	"net/http"
	"time"

	"github.com/kvhost/kvhost/host/internal/engine"
	"github.com/kvhost/kvhost/host/internal/enginecore"
)

func (s *Server) unhealthy(status enginecore.Status) error {
	switch {
	case s.serving.Err() != nil:
		return enginecore.ErrStopped
	case status.Engine.Down:
		return engine.ErrDown
	case status.Stalled > s.config.Server.StallTimeout:
		return refuse(http.StatusServiceUnavailable, "stalled", "there is work, and none has advanced for %v", status.Stalled.Round(time.Millisecond))
	}
	return nil
}

func (s *Server) health(w http.ResponseWriter, _ *http.Request) error {
	if err := s.unhealthy(s.core.Status()); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, object{"status": "ok"})
	return nil
}

func (s *Server) status(w http.ResponseWriter, _ *http.Request) error {
	status := s.core.Status()
	host := s.control.Status()
	counts := status.Requests
	uploading, bodyBytes := s.bodies.usage()
	writeJSON(w, http.StatusOK, object{
		"model": s.config.Model.Name, "engine": s.tokenizer.Describe().Name, "healthy": s.unhealthy(status) == nil,
		"engine_pid": status.Engine.PID, "engine_restarts": status.Engine.Restarts,
		"uptime_seconds": int64(time.Since(s.started).Seconds()),
		"waiting":        status.Waiting + status.Holding, "running": status.Running, "steps": counts.Steps,
		"uploading": uploading, "request_body_bytes": bodyBytes,
		"requests": counts.Requests, "finished": counts.Finished, "failed": counts.Failed, "aborted": counts.Aborted,
		"prompt_tokens": counts.PromptTokens, "local_hit_tokens": counts.LocalHitTokens, "external_hit_tokens": counts.ExternalHitTokens,
		"computed_tokens": counts.PromptTokens - counts.LocalHitTokens - counts.ExternalHitTokens, "output_tokens": counts.OutputTokens,
		"held_blocks": status.HeldBlocks, "wrong_kv_blocks": status.Engine.WrongBlocks,
		"step_seconds": status.StepTime.Seconds(), "prefill_tokens_per_second": int64(status.PrefillRate),
		"last_reload_error": host.LastReloadError,
		"connector":         host.Connector,
	})
	return nil
}

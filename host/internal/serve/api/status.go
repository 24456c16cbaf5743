package api

import (
	"net/http"
	"time"

	"github.com/kvhost/kvhost/host/internal/connector"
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

// connectorStatus is the connector's part of /status.
type connectorStatus struct {
	ID          string `json:"id"`
	Up          bool   `json:"up"`
	PID         int    `json:"pid,omitempty"`
	BreakerOpen bool   `json:"resting"`
	healthStatus
	Stores []healthStatus `json:"stores"`
	connector.Counters
	OvertakenTokens int64    `json:"overtaken_tokens"`
	Sources         []object `json:"sources"`
}

func (s *Server) connectorStatus(overtaken int64) *connectorStatus {
	if !s.config.Connector.Enabled() {
		return nil
	}
	snapshot := s.core.Connector(statsWait)
	status := &connectorStatus{
		ID: s.core.ConnectorSpec().ID, Up: snapshot.Up, PID: snapshot.PID, BreakerOpen: snapshot.BreakerOpen,
		Counters: snapshot.Counters, OvertakenTokens: overtaken, Sources: []object{},
	}
	status.healthStatus, status.Stores = summarizeHealth(snapshot.Health)
	for _, e := range snapshot.Sources {
		status.Sources = append(status.Sources, object{
			"source": e.Source, "latency_seconds": e.Latency.Seconds(), "bytes_per_second": int64(e.BytesPerSecond),
			"backlog_bytes": e.BacklogBytes, "pays_off": e.PaysOff,
		})
	}
	return status
}

func (s *Server) status(w http.ResponseWriter, _ *http.Request) error {
	status := s.core.Status()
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
		"last_reload_error": s.reloads.lastFailure.Load(),
		"connector":         s.connectorStatus(counts.OvertakenTokens),
	})
	return nil
}

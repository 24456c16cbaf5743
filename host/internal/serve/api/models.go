package api

import (
	"net/http"
	"strings"
)

// modelPrefix is followed by a model's name, which may hold slashes.
const modelPrefix = "/v1/models/"

func (s *Server) models(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, object{"object": "list", "data": []object{s.modelCard()}})
	return nil
}

func (s *Server) model(w http.ResponseWriter, r *http.Request) error {
	if err := s.checkModel(strings.TrimPrefix(r.URL.Path, modelPrefix)); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, s.modelCard())
	return nil
}

func (s *Server) modelCard() object {
	return object{
		"id": s.config.Model.Name, "object": "model", "created": s.started.Unix(), "owned_by": "kvhost",
		"max_model_len": s.config.Scheduler.MaxModelLen, "engine": s.tokenizer.Describe().Name,
	}
}

func (s *Server) checkModel(name string) error {
	if served := s.config.Model.Name; name != "" && name != served {
		return refuse(http.StatusNotFound, "model_not_found", "there is no model %.200q; this server has %q", name, served)
	}
	return nil
}

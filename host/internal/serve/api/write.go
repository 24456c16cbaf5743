package api

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

type object = map[string]any

// patient gives the client a fresh deadline for each write.
type patient struct{ http.ResponseWriter }

func (w patient) Write(text []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(clientTimeout))
	return w.ResponseWriter.Write(text)
}

// Writes go unchecked: one that fails ends the request's context.

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(patient{w}).Encode(value)
}

const eventStart, eventEnd = "data: ", "\n\n"

func writeEvent(w io.Writer, value any) {
	text, _ := json.Marshal(value) // Our own types always encode.
	_, _ = fmt.Fprint(w, eventStart, string(text), eventEnd)
}

// Unwrap lets [http.ResponseController] flush and set deadlines.
func (w patient) Unwrap() http.ResponseWriter { return w.ResponseWriter }

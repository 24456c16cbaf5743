package launch

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/kvhost/kvhost/sdk"
)

// longestLine leaves room for a stack trace in one structured line.
const longestLine = 16 << 10

// lineWriter emits each line that is not blank, and drops the rest of a long one.
type lineWriter struct {
	emit func(line string)
	line []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		w.line = append(w.line, piece[:min(len(piece), longestLine-len(w.line))]...)
		if piece[len(piece)-1] == '\n' {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if line := strings.TrimSpace(string(w.line)); line != "" {
		w.emit(line)
	}
	w.line = w.line[:0]
}

// relayStructured logs a line of hclog JSON at its own level, if it is one.
func relayStructured(logger hclog.Logger, line string) bool {
	var entry map[string]any
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if decoder.Decode(&entry) != nil {
		return false
	}
	message, ok := entry["@message"].(string)
	levelName, _ := entry["@level"].(string)
	level := hclog.LevelFromString(levelName)
	if !ok || level == hclog.NoLevel {
		return false
	}
	if module, ok := entry["@module"].(string); ok {
		logger = logger.Named(sdk.Printable(module))
	}
	var fields []any
	for _, key := range slices.Sorted(maps.Keys(entry)) {
		if !strings.HasPrefix(key, "@") {
			fields = append(fields, sdk.Printable(key), flatten(entry[key]))
		}
	}
	logger.Log(level, sdk.Printable(message), fields...)
	return true
}

// flatten makes text of a list or an object. The logger escapes text, but would
// print what is nested as it is.
func flatten(value any) any {
	switch value.(type) {
	case []any, map[string]any:
		text, _ := json.Marshal(value) // It was decoded from JSON.
		return string(text)
	}
	return value
}

package api

import (
	"net/http"
	"unicode/utf8"
)

// checkDecodedSize refuses a body that would be far larger once it is decoded.
func (s *Server) checkDecodedSize(body []byte) error {
	// Each value then takes dozens of bytes, and no request that fits the model has so many.
	const beyondTokens = 1 << 18
	if most := int(s.config.Scheduler.MaxModelLen) + beyondTokens; len(body) > most && countValues(body) > most {
		return refuse(http.StatusBadRequest, "context_length_exceeded",
			"the body has more than %d values, and scheduler.max_model_len is %d", most, s.config.Scheduler.MaxModelLen)
	}
	if !utf8.Valid(body) && repairedBytes(body) > int(s.config.Server.MaxBody) {
		return refuse(http.StatusBadRequest, "invalid_json", "the body is not UTF-8")
	}
	return nil
}

// countValues returns about how many values a JSON text holds, without decoding any.
func countValues(text []byte) int {
	values := 0
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == ',' || c == '[' || c == '{'):
			values++
		}
	}
	return values
}

// repairedBytes returns the length of text with U+FFFD for each byte that is not UTF-8,
// as the JSON decoder has it.
func repairedBytes(text []byte) (length int) {
	for _, r := range string(text) {
		length += utf8.RuneLen(r)
	}
	return length
}

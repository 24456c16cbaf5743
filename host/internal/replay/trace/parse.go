package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	maxLength = 1 << 24
	// maxMillis admits Unix times, and still fits a time.Duration.
	maxMillis = 9e12
)

var errMissing = errors.New("is missing")

// parseRecord reads one line. Keys match in any letter case and unknown ones are
// skipped. An error comes with the field at fault, if there is one.
func parseRecord(text []byte) (r Record, field string, err error) {
	var raw struct {
		Timestamp    json.RawMessage `json:"timestamp"`
		InputLength  json.RawMessage `json:"input_length"`
		OutputLength json.RawMessage `json:"output_length"`
		HashIDs      json.RawMessage `json:"hash_ids"`
	}
	if text[0] != '{' {
		return r, "", fmt.Errorf("%s is not a JSON object; a trace has one a line, with timestamp, input_length, output_length and hash_ids", excerpt(text))
	}
	if err := json.Unmarshal(text, &raw); err != nil {
		return r, "", fmt.Errorf("not valid JSON (%w); a trace has one whole object a line", err)
	}
	if r.Timestamp, err = parseTimestamp(raw.Timestamp); err != nil {
		return r, "timestamp", err
	}
	if r.InputLength, err = parseLength(raw.InputLength, 1); err != nil {
		return r, "input_length", err
	}
	if r.OutputLength, err = parseLength(raw.OutputLength, 0); err != nil {
		return r, "output_length", err
	}
	if r.HashIDs, err = parseIDs(raw.HashIDs); err != nil {
		return r, "hash_ids", err
	}
	return r, "", nil
}

func parseTimestamp(raw []byte) (time.Duration, error) {
	if raw == nil {
		return 0, errMissing
	}
	millis, ok := parseNumber(raw, 0, maxMillis)
	if !ok {
		return 0, fmt.Errorf("%s is not a number of milliseconds from 0 to %.0e", excerpt(raw), maxMillis)
	}
	whole, fraction := math.Modf(millis)
	return time.Duration(whole)*time.Millisecond + time.Duration(math.Round(fraction*1e6)), nil
}

func parseLength(raw []byte, least float64) (int, error) {
	if raw == nil {
		return 0, errMissing
	}
	length, ok := parseNumber(raw, least, maxLength)
	if !ok || length != math.Trunc(length) {
		return 0, fmt.Errorf("%s is not a whole number from %v to %d", excerpt(raw), least, maxLength)
	}
	return int(length), nil
}

// parseNumber also takes 12.0 and "12", which is how data frames export numbers.
func parseNumber(raw []byte, least, most float64) (float64, bool) {
	number, err := strconv.ParseFloat(unquote(raw), 64)
	return number, err == nil && number >= least && number <= most
}

// parseIDs splits the list itself, which is known to be valid JSON: the ids are
// most of a trace, and encoding/json takes neither negative nor quoted ones.
func parseIDs(raw []byte) ([]uint64, error) {
	if raw == nil {
		return nil, errMissing
	}
	if raw[0] != '[' {
		return nil, fmt.Errorf("%s is not a list, such as [0, 1, 2]", excerpt(raw))
	}
	items := bytes.TrimSpace(raw[1 : len(raw)-1])
	if len(items) == 0 {
		return nil, nil
	}
	ids := make([]uint64, 0, bytes.Count(items, []byte(","))+1)
	for item := range bytes.SplitSeq(items, []byte(",")) {
		item = bytes.TrimSpace(item)
		id, ok := parseID(unquote(item))
		if !ok {
			return nil, fmt.Errorf("id %d, %s, is not a whole number that fits 64 bits", len(ids)+1, excerpt(item))
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func parseID(text string) (uint64, bool) {
	text = strings.TrimSuffix(text, ".0")
	if id, err := strconv.ParseUint(text, 10, 64); err == nil {
		return id, true
	}
	signed, err := strconv.ParseInt(text, 10, 64)
	return uint64(signed), err == nil
}

func unquote(raw []byte) string {
	if last := len(raw) - 1; last > 0 && raw[0] == '"' && raw[last] == '"' {
		raw = raw[1:last]
	}
	return string(raw)
}

func excerpt(text []byte) string {
	const most = 40
	if len(text) > most {
		return fmt.Sprintf("%q...", text[:most])
	}
	return strconv.Quote(unquote(text))
}

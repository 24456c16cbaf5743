package trace

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	maxLength = 1 << 24
	// maxTime admits Unix times, and still fits a time.Duration.
	maxTime = 9e9 * time.Second
)

// object is a JSON object, with its keys in lower case and without its nulls. Its
// getters return zero values for what is absent or wrong, and keep the first problem.
type object struct {
	// path leads to the object, such as "requests.".
	path    string
	values  map[string]json.RawMessage
	problem *Error
}

func parseObject(text []byte) object {
	return object{problem: &Error{}}.child("", text)
}

func (o object) child(key string, text []byte) object {
	child := object{values: map[string]json.RawMessage{}, problem: o.problem}
	if key != "" {
		child.path = o.path + key + "."
	}
	var values map[string]json.RawMessage
	if !bytes.HasPrefix(text, []byte("{")) {
		o.fail(key, "%s is not a JSON object; a trace has one a line", excerpt(text))
	} else if err := json.Unmarshal(text, &values); err != nil {
		o.fail(key, "not valid JSON (%w); a trace has one whole object a line", err)
	}
	for key, value := range values {
		name := strings.ToLower(strings.TrimSpace(key))
		if string(value) != "null" && (name == key || !child.has(name)) {
			child.values[name] = value
		}
	}
	return child
}

func (o object) fail(key, format string, args ...any) {
	if !o.failed() {
		o.problem.Field = strings.TrimSuffix(o.path+key, ".")
		o.problem.Err = fmt.Errorf(format, args...)
	}
}

func (o object) failed() bool { return o.problem.Err != nil }

// first returns the first of the keys that the object has, or "".
func (o object) first(keys ...string) string {
	for _, key := range keys {
		if o.values[key] != nil {
			return key
		}
	}
	return ""
}

func (o object) has(keys ...string) bool { return o.first(keys...) != "" }

func (o object) require(keys ...string) {
	for _, key := range keys {
		if !o.has(key) {
			o.fail(key, "is missing")
		}
	}
}

// object returns an empty one if the key holds none. Logs often keep a body as a
// string of JSON, which counts.
func (o object) object(key string) object {
	text := o.text(key)
	if !strings.HasPrefix(text, "{") {
		text = "{}"
	}
	return o.child(key, []byte(text))
}

func (o object) list(key string) (items []json.RawMessage) {
	if o.has(key) && json.Unmarshal(o.values[key], &items) != nil {
		o.fail(key, "%s is not a list", excerpt(o.values[key]))
	}
	return items
}

func (o object) objects(key string) (objects []object) {
	for _, item := range o.list(key) {
		objects = append(objects, o.child(key, item))
	}
	return objects
}

func (o object) text(key string) string { return textOf(o.values[key]) }

// textOf returns a string's text, or any other value as JSON without spaces.
func textOf(value []byte) (text string) {
	if bytes.HasPrefix(value, []byte(`"`)) && json.Unmarshal(value, &text) == nil {
		return text
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value) // It fails only for an absent value.
	return compact.String()
}

func (o object) length(key string, least float64) int {
	if !o.has(key) {
		return 0
	}
	length, ok := parseNumber(o.values[key], least, maxLength)
	if !ok || length != math.Trunc(length) {
		o.fail(key, "%s is not a whole number from %v to %d", excerpt(o.values[key]), least, maxLength)
		return 0
	}
	return int(length)
}

func (o object) number(key string, most float64) float64 {
	number, ok := parseNumber(o.values[key], 0, most)
	if !ok && o.has(key) {
		o.fail(key, "%s is not a number from 0 to %.0e", excerpt(o.values[key]), most)
		return 0
	}
	return number
}

// duration reads a number of seconds or of milliseconds.
func (o object) duration(key string, unit time.Duration) time.Duration {
	if !o.has(key) {
		return 0
	}
	most := float64(maxTime / unit)
	number, ok := parseNumber(o.values[key], 0, most)
	if !ok {
		names := map[time.Duration]string{time.Second: "seconds", time.Millisecond: "milliseconds"}
		o.fail(key, "%s is not a number of %s from 0 to %.0e", excerpt(o.values[key]), names[unit], most)
		return 0
	}
	return inUnit(number, unit)
}

func inUnit(number float64, unit time.Duration) time.Duration {
	whole, fraction := math.Modf(number)
	return time.Duration(whole)*unit + time.Duration(math.Round(fraction*float64(unit)))
}

func (o object) ids(key string) []uint64 {
	if !o.has(key) {
		return nil
	}
	ids, err := parseIDs(o.values[key])
	if err != nil {
		o.fail(key, "%w", err)
	}
	return ids
}

// parseNumber also takes 12.0 and "12", which is how data frames export numbers.
func parseNumber(raw []byte, least, most float64) (float64, bool) {
	number, err := strconv.ParseFloat(unquote(raw), 64)
	return number, err == nil && number >= least && number <= most
}

// parseIDs splits the list itself, which is known to be valid JSON: the ids are
// most of a trace, and encoding/json takes neither negative nor quoted ones.
func parseIDs(raw []byte) ([]uint64, error) {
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

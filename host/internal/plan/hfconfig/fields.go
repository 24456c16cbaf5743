package hfconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/kvhost/kvhost/host/internal/pyjson"
)

// fields is one object of the file. Its getters return zero values for keys that
// are absent, null or wrong, and record the first problem.
type fields struct {
	// path leads to the object, such as "text_config.".
	path    string
	values  map[string]any
	problem *error
}

func decode(text []byte) (fields, error) {
	text, err := io.ReadAll(pyjson.NewReader(bytes.NewReader(text)))
	if err != nil {
		return fields{}, err
	}
	var value any
	err = json.Unmarshal(text, &value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fields{}, fmt.Errorf("line %d: not valid JSON: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	} else if err != nil {
		return fields{}, err
	}
	f := newFields("", value, new(error))
	return f, *f.problem
}

func newFields(path string, value any, problem *error) fields {
	f := fields{path, map[string]any{}, problem}
	object, ok := value.(map[string]any)
	if !ok {
		f.fail("", "is not a JSON object")
	}
	for key, value := range object {
		if _, taken := f.values[normal(key)]; !taken || key == normal(key) {
			f.values[normal(key)] = value
		}
	}
	return f
}

func normal(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func (f fields) fail(key, format string, args ...any) {
	if *f.problem != nil {
		return
	}
	*f.problem = fmt.Errorf(format, args...)
	if place := strings.TrimSuffix(f.path+key, "."); place != "" {
		*f.problem = fmt.Errorf("%s: %w", place, *f.problem)
	}
}

const giveSizesByHand = "give --bytes-per-token instead, or model.groups in a configuration"

func (f fields) unsupported(why string) { f.fail("", "%s; %s", why, giveSizesByHand) }

func (f fields) has(key string) bool { return f.values[key] != nil }

func (f fields) object(key string) fields { return newFields(f.path+key+".", f.values[key], f.problem) }

func (f fields) text(key string) string {
	text, _ := f.values[key].(string)
	return strings.TrimSpace(text)
}

func (f fields) flag(key string) bool {
	if !f.has(key) {
		return false
	}
	set, err := strconv.ParseBool(normal(fmt.Sprint(f.values[key])))
	if err != nil {
		f.fail(key, "%.40q is not true or false", fmt.Sprint(f.values[key]))
	}
	return set
}

func (f fields) list(key string) []any {
	list, ok := f.values[key].([]any)
	if !ok && f.has(key) {
		f.fail(key, "is not a list")
	}
	return list
}

const maxCount = 1 << 24

// count returns the first of the keys that is more than 0, or 0.
func (f fields) count(keys ...string) int {
	for _, key := range keys {
		if f.has(key) && f.values[key] != "auto" {
			if n := f.whole(key, f.values[key]); n > 0 {
				return n
			}
		}
	}
	return 0
}

// need is count for a key that must be there. It never returns 0.
func (f fields) need(keys ...string) int {
	n := f.count(keys...)
	if n == 0 {
		f.fail(keys[0], "is missing; add it, or %s", giveSizesByHand)
	}
	return max(n, 1)
}

// counts returns a list's numbers as a set.
func (f fields) counts(key string) map[int]bool {
	set := map[int]bool{}
	for _, value := range f.list(key) {
		set[f.whole(key, value)] = true
	}
	return set
}

func (f fields) whole(key string, value any) int {
	text := normal(fmt.Sprint(value))
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > maxCount {
		f.fail(key, "%.40q is not a whole number from 0 to %d", text, maxCount)
		return 0
	}
	return int(n)
}

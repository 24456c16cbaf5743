package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
)

// fields is a JSON object that is read key by key, so that whatever nobody has
// taken can be refused or ignored. A null counts as absent. The first problem is kept.
type fields struct {
	path    string
	values  map[string]json.RawMessage
	problem *error
	// unknown collects the keys that were ignored, here and in nested objects.
	unknown *[]string
}

func parseFields(body []byte) (*fields, error) {
	f := &fields{problem: new(error), unknown: new([]string)}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if err := json.Unmarshal(body, &f.values); err != nil || f.values == nil {
		reason := "it is another kind of value"
		if !json.Valid(body) {
			reason = err.Error()
		}
		return nil, refuse(http.StatusBadRequest, "invalid_json", "the body must be a JSON object: %s", reason)
	}
	return f, nil
}

func (f *fields) fail(err error) {
	if *f.problem == nil {
		*f.problem = err
	}
}

// check refuses a key unless ok.
func (f *fields) check(ok bool, key, format string, values ...any) {
	if !ok {
		f.fail(badParam(f.path+key, format, values...))
	}
}

// raw takes a key's value; nil if it has none.
func (f *fields) raw(key string) json.RawMessage {
	value := f.values[key]
	delete(f.values, key)
	if string(value) == "null" {
		return nil
	}
	return value
}

// take decodes a key, which must be as kind says, and reports whether it was given.
func (f *fields) take(key, kind string, into any) bool {
	value := f.raw(key)
	f.check(value == nil || json.Unmarshal(value, into) == nil, key, "must be %s", kind)
	return value != nil
}

func (f *fields) text(key string) (text string) {
	f.take(key, "a string", &text)
	return text
}

func (f *fields) flag(key string) (set bool) {
	f.take(key, "true or false", &set)
	return set
}

// number takes a number within limits, or else returns the default.
func (f *fields) number(key string, byDefault, least, most float64) float64 {
	n := byDefault
	f.take(key, "a number", &n)
	f.check(least <= n && n <= most, key, "%v is out of range; use %v to %v", n, least, most)
	return n
}

// object takes a nested object, which is empty if absent.
func (f *fields) object(key string) *fields { return f.nested(key, f.raw(key)) }

// each takes a list of objects, and reads them until there is a problem.
func (f *fields) each(key string, read func(*fields)) {
	var values []json.RawMessage
	f.take(key, "a list", &values)
	for i := 0; i < len(values) && *f.problem == nil; i++ {
		read(f.nested(fmt.Sprintf("%s[%d]", key, i), values[i]))
	}
}

func (f *fields) nested(name string, value json.RawMessage) *fields {
	inner := &fields{path: f.path + name + ".", problem: f.problem, unknown: f.unknown}
	f.check(value == nil || json.Unmarshal(value, &inner.values) == nil, name, "must be an object")
	return inner
}

// finish takes the keys that are left. One that is in the table of unsupported keys is
// refused unless its value asks for nothing, and any other is ignored.
func (f *fields) finish(unsupported map[string][]string) {
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		if neutral, known := unsupported[key]; known {
			f.only(key, neutral...)
		} else if f.raw(key) != nil {
			*f.unknown = append(*f.unknown, listIndex.ReplaceAllString(f.path, "[]")+key)
		}
	}
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// only refuses a key unless it is absent or has one of the values.
func (f *fields) only(key string, values ...string) {
	value := f.raw(key)
	if value == nil || slices.ContainsFunc(values, func(text string) bool { return sameJSON(value, text) }) {
		return
	}
	fix := "leave it out"
	if len(values) > 0 {
		fix += ", or use " + values[0]
	}
	f.fail(unsupported(f.path+key, fix))
}

func sameJSON(value json.RawMessage, text string) bool {
	var a, b any
	return json.Unmarshal(value, &a) == nil && json.Unmarshal([]byte(text), &b) == nil && reflect.DeepEqual(a, b)
}

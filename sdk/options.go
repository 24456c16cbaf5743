package sdk

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Path is an option that names a file or a directory. A relative path is made
// absolute, starting at the configuration file that names it.
type Path string

// DecodeOptions sets the fields of the struct that into points to from given,
// and leaves the others as they are. It reports all problems at once, joined,
// each starting with its key; an unknown key is one. Relative paths start at dir.
//
// Fields take these tags:
//
//	json:"name"     the key, matched in any letter case; a field without one is skipped
//	doc:"text"      shown by `kvhost connectors`
//	oneof:"a b c"   the values that a string may have
//	secret:"true"   the value is never printed
//
// A field may be a string, bool, number, [Size], [Path], [time.Duration], any
// [encoding.TextUnmarshaler] or `any`, or a pointer, slice, string-keyed map or
// struct of those. Values from the environment are text, so "42" is a number too.
// A duration has Go's units, and also d and w for days and weeks.
func DecodeOptions(given map[string]any, into any, dir string) error {
	d := decoder{dir: dir}
	d.decode("", given, reflect.ValueOf(into).Elem(), "")
	return errors.Join(d.problems...)
}

type decoder struct {
	dir      string
	secret   bool // inside a secret option
	problems []error
}

func (d *decoder) problem(key string, err error) {
	d.problems = append(d.problems, fmt.Errorf("%s: %w", key, err))
}

func (d *decoder) decode(key string, given any, into reflect.Value, tag reflect.StructTag) {
	if given == nil {
		return
	}
	if tag.Get("secret") == "true" && !d.secret {
		d.secret = true
		defer func() { d.secret = false }()
	}
	switch kind := into.Kind(); {
	case kind == reflect.Interface:
		into.Set(reflect.ValueOf(given))
	case kind == reflect.Pointer:
		// Copied, because defaults may be decoded over more than once.
		fresh := reflect.New(into.Type().Elem())
		if !into.IsNil() {
			fresh.Elem().Set(into.Elem())
		}
		d.decode(key, given, fresh.Elem(), tag)
		into.Set(fresh)
	case isScalar(into.Type()):
		if err := d.decodeScalar(given, into, tag); err != nil {
			if d.secret {
				err = fmt.Errorf("must be a valid %s", typeName(into.Type()))
			}
			d.problem(key, err)
		}
	case kind == reflect.Slice:
		d.decodeList(key, reflect.ValueOf(given), into, tag)
	default:
		entries, ok := given.(map[string]any)
		switch {
		case !ok:
			d.problem(key, errors.New("must be a map of keys to values"))
		case kind == reflect.Map:
			d.decodeMap(key, entries, into, tag)
		default:
			d.decodeStruct(key, entries, into)
		}
	}
}

func (d *decoder) decodeList(key string, given, into reflect.Value, tag reflect.StructTag) {
	if given.Kind() != reflect.Slice {
		d.problem(key, errors.New("must be a list, such as [a, b]"))
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), given.Len(), given.Len()))
	for i := range given.Len() {
		d.decode(fmt.Sprintf("%s[%d]", key, i), given.Index(i).Interface(), into.Index(i), tag)
	}
}

func (d *decoder) decodeMap(key string, given map[string]any, into reflect.Value, tag reflect.StructTag) {
	into.Set(reflect.MakeMap(into.Type()))
	for _, name := range slices.Sorted(maps.Keys(given)) {
		value := reflect.New(into.Type().Elem()).Elem()
		d.decode(joinKey(key, name), given[name], value, tag)
		into.SetMapIndex(reflect.ValueOf(name).Convert(into.Type().Key()), value)
	}
}

func (d *decoder) decodeStruct(key string, given map[string]any, into reflect.Value) {
	names, fields := optionFields(into.Type())
	spelled := map[int]string{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		i := slices.IndexFunc(names, func(known string) bool { return strings.EqualFold(known, name) })
		switch first, twice := spelled[i]; {
		case i < 0:
			d.problem(joinKey(key, name), fmt.Errorf("unknown key; %s", suggest(name, names)))
		case twice:
			d.problem(joinKey(key, name), fmt.Errorf("is also set as %q; remove one", first))
		default:
			spelled[i] = name
			d.decode(joinKey(key, names[i]), given[name], into.FieldByIndex(fields[i].Index), fields[i].Tag)
		}
	}
}

func (d *decoder) decodeScalar(given any, into reflect.Value, tag reflect.StructTag) error {
	text, ok := scalarText(given)
	if !ok {
		return fmt.Errorf("must be a single %s, not a list or a map", typeName(into.Type()))
	}
	switch target := into.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		duration, err := parseDuration(text)
		if err != nil {
			return err
		}
		*target = duration
		return nil
	case *Path:
		if text != "" && !filepath.IsAbs(text) {
			text = filepath.Join(d.dir, text)
		}
	}
	if choices := strings.Fields(tag.Get("oneof")); len(choices) > 0 {
		i, err := choose(text, choices)
		if err != nil {
			return err
		}
		text = choices[i]
	}
	return setBasic(into, text)
}

func setBasic(into reflect.Value, text string) error {
	if into.Kind() == reflect.String {
		into.SetString(text)
		return nil
	}
	text = strings.TrimSpace(text)
	switch {
	case into.Kind() == reflect.Bool:
		i, err := choose(text, []string{"false", "true", "no", "yes", "off", "on", "0", "1"})
		if err != nil {
			return fmt.Errorf("%q is not true or false", text)
		}
		into.SetBool(i%2 == 1)
	case into.CanFloat():
		f, err := strconv.ParseFloat(text, into.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Errorf("%q is not a number", text)
		}
		into.SetFloat(f)
	case into.CanInt():
		n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("%q is not a whole number that fits %d bits", text, into.Type().Bits())
		}
		into.SetInt(n)
	default:
		n, err := strconv.ParseUint(strings.TrimSuffix(text, ".0"), 10, into.Type().Bits())
		if err != nil {
			return fmt.Errorf("%q is not a whole number from 0 that fits %d bits", text, into.Type().Bits())
		}
		into.SetUint(n)
	}
	return nil
}

// scalarText spells any single value as text, so that one parser serves values
// from YAML, JSON, TOML and the environment alike.
func scalarText(given any) (string, bool) {
	if number, ok := given.(json.Number); ok && strings.ContainsAny(string(number), "eE") {
		if f, err := number.Float64(); err == nil {
			given = f
		}
	}
	switch v := reflect.ValueOf(given); {
	case v.Kind() == reflect.Map || v.Kind() == reflect.Slice:
		return "", false
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'f', -1, 64), true
	}
	return fmt.Sprint(given), true
}

func isScalar(t reflect.Type) bool {
	if reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return true
	}
	return !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map, reflect.Slice}, t.Kind())
}

// optionFields lists a struct's tagged fields, those of embedded structs included.
func optionFields(t reflect.Type) (names []string, fields []reflect.StructField) {
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && name != "-" && field.IsExported() {
			names, fields = append(names, name), append(fields, field)
		}
	}
	return names, fields
}

func joinKey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

package sdk

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// declareOptions describes the fields of a struct of defaults.
func declareOptions(defaults any) []*pb.Option { return declareFields("", reflect.ValueOf(defaults)) }

func declareFields(prefix string, defaults reflect.Value) []*pb.Option {
	var options []*pb.Option
	names, fields := optionFields(defaults.Type())
	for i, field := range fields {
		name, value := joinKey(prefix, names[i]), defaults.FieldByIndex(field.Index)
		unset := value.IsZero()
		if value.Kind() == reflect.Pointer {
			if value = value.Elem(); unset {
				value = reflect.Zero(field.Type.Elem())
			}
		}
		option := &pb.Option{Name: name, Type: typeName(value.Type()), Doc: field.Tag.Get("doc"), Secret: holdsSecret(field, nil)}
		if option.Type == "map" && value.Kind() == reflect.Struct && field.Tag.Get("secret") != "true" {
			options = append(options, declareFields(name, value)...)
			continue
		}
		if choices := field.Tag.Get("oneof"); choices != "" {
			option.Type = strings.Join(strings.Fields(choices), " | ")
		}
		if !unset && !option.Secret {
			option.DefaultJson = defaultJSON(value.Interface())
		}
		options = append(options, option)
	}
	return options
}

// holdsSecret also looks inside lists and maps, whose entries cannot be declared
// one by one.
func holdsSecret(field reflect.StructField, seen map[reflect.Type]bool) bool {
	if field.Tag.Get("secret") == "true" {
		return true
	}
	t := field.Type
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || seen[t] || typeName(t) == "connector" {
		return false
	}
	if seen == nil {
		seen = map[reflect.Type]bool{}
	}
	seen[t] = true
	_, fields := optionFields(t)
	for _, inner := range fields {
		if holdsSecret(inner, seen) {
			return true
		}
	}
	return false
}

func defaultJSON(value any) string {
	if duration, ok := value.(time.Duration); ok {
		value = duration.String()
	}
	text, _ := json.Marshal(value) // A default that JSON cannot hold is just not shown.
	return string(text)
}

func typeName(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[Size]():
		return "size"
	case reflect.TypeFor[Path]():
		return "path"
	case reflect.TypeFor[time.Duration]():
		return "duration"
	case reflect.TypeFor[Spec]():
		return "connector"
	case reflect.TypeFor[Role]():
		return strings.Join(roleNames, " | ")
	}
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Slice:
		return "list of " + typeName(t.Elem())
	case !isScalar(t):
		return "map"
	case t.Kind() == reflect.Bool:
		return "bool"
	case zero.CanFloat():
		return "number"
	case zero.CanInt() || zero.CanUint():
		return "integer"
	}
	return "string"
}

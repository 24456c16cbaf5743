package sdk

import (
	"encoding/json"
	"reflect"
	"slices"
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
		option := &pb.Option{Name: name, Type: typeName(value.Type()), Doc: field.Tag.Get("doc"), Secret: field.Tag.Get("secret") == "true"}
		switch {
		case option.Secret, option.Type == "connector", option.Type == "list of connector":
		case option.Type == "map" && value.Kind() == reflect.Struct && !embedsSpec(value.Type()):
			options = append(options, declareFields(name, value)...)
			continue
		default:
			option.Secret = holdsSecret(field.Type, map[reflect.Type]bool{})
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

func embedsSpec(t reflect.Type) bool {
	field, ok := t.FieldByName("Spec")
	return ok && field.Anonymous
}

// holdsSecret looks inside lists and maps, whose entries cannot be declared one by
// one. A Spec in there counts, since nothing says which of its options are secret.
func holdsSecret(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return holdsSecret(t.Elem(), seen)
	case reflect.Struct:
		return t == reflect.TypeFor[Spec]() || slices.ContainsFunc(reflect.VisibleFields(t), func(field reflect.StructField) bool {
			return field.Tag.Get("secret") == "true" || holdsSecret(field.Type, seen)
		})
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
	case t.Kind() == reflect.Pointer:
		return typeName(t.Elem())
	case t.Kind() == reflect.Slice && !isScalar(t):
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

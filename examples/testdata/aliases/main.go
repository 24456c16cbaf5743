// Command aliases prints a line for each field and method that package host exports
// through an alias of an internal type. It runs in the baseline's tree and in today's.
package main

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/kvhost/kvhost/host"
)

func main() {
	describe("BenchOptions", reflect.TypeFor[host.BenchOptions]())
	describe("BenchReport", reflect.TypeFor[host.BenchReport]())
	describe("PlanReport", reflect.TypeFor[host.PlanReport]())
	describe("Progress", reflect.TypeFor[host.Progress]())
	describe("Report", reflect.TypeFor[host.Report]())
}

// describe names internal types by the path that leads to them, since their own names may change.
func describe(path string, t reflect.Type) {
	internal := strings.Contains(t.PkgPath(), "/internal/")
	if t.Name() != "" && !internal {
		fmt.Println(path, t)
		return
	}
	fmt.Println(path, t.Kind())
	for method, value := range reflect.New(t).Methods() {
		fmt.Println(path+"."+method.Name, value.Type())
	}
	switch t.Kind() {
	case reflect.Map:
		describe(path+"[key]", t.Key())
		describe(path+"[]", t.Elem())
	case reflect.Array, reflect.Pointer, reflect.Slice:
		describe(path+"[]", t.Elem())
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if field.IsExported() {
				fmt.Printf("%s.%s json:%q\n", path, field.Name, field.Tag.Get("json"))
				describe(path+"."+field.Name, field.Type)
			}
		}
	}
}

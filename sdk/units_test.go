package sdk_test

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"
)

func TestUnitsCannotBeMixedUp(t *testing.T) {
	files := token.NewFileSet()
	standard := importer.ForCompiler(files, "source", nil)
	check := func(call string) error {
		var parsed []*ast.File
		use := "package sdk\nfunc _(r Reach, tokens Tokens, blocks Blocks, chunks Chunks) { " + call + " }"
		for name, source := range map[string]any{"units.go": nil, "mask.go": nil, "use.go": use} {
			file, err := parser.ParseFile(files, name, source, 0)
			if err != nil {
				t.Fatal(err)
			}
			parsed = append(parsed, file)
		}
		_, err := (&types.Config{Importer: standard}).Check("sdk", files, parsed, nil)
		return err
	}
	if err := check("r.BlockMask(blocks, blocks); r.ChunkMask(chunks, chunks, blocks)"); err != nil {
		t.Fatalf("the right units do not compile: %v", err)
	}
	for _, call := range []string{
		"r.BlockMask(chunks, chunks)",
		"r.BlockMask(tokens, tokens)",
		"r.ChunkMask(blocks, blocks, blocks)",
		"r.BlockMask(blocks, blocks).Has(chunks)",
		"var _ ChunkMask = r.BlockMask(blocks, blocks)",
	} {
		if err := check(call); err == nil || !strings.Contains(err.Error(), "cannot use") {
			t.Errorf("%s: got %v, want a type error", call, err)
		}
	}
}

package llama

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestATemplateMayComeInATokenizersConfiguration(t *testing.T) {
	const template = "{% for m in messages %}{{ m.content }}{% endfor %}"
	for text, refusal := range map[string]string{
		template: "",
		`{"eos_token": "</s>", "chat_template": "` + template + `"}`:                                                            "",
		"\ufeff" + `{"chat_template": [{"name": "rag", "template": "x"}, {"name": "default", "template": "` + template + `"}]}`: "",
		`{"added": "` + strings.Repeat("x", 2<<20) + `", "chat_template": "` + template + `"}`:                                  "",
		`{"messages": []}`: "has no chat_template",
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := readTemplate(path)
		if refusal == "" && got != template || refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal)) {
			t.Errorf("%.50s: got %.50q and %v", text, got, err)
		}
	}
}

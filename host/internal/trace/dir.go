package trace

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// traceName allows for what logrotate adds, as in requests.jsonl.1 or requests.log-20250131.gz.
var traceName = regexp.MustCompile(`(?i)\.(json|jsonl|ndjson|log)([._-][0-9]+)*(\.gz)?$`)

// InDirectory returns the files that make up a trace together, and says which it leaves out.
func InDirectory(dir string, assume func(assumption string)) (files []File, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var others []string
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, "."):
		case entry.IsDir() || !traceName.MatchString(name):
			others = append(others, name)
		default:
			path := filepath.Join(dir, name)
			files = append(files, File{Name: path, Unordered: true, Open: func() (io.ReadCloser, error) { return os.Open(path) }})
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s: has no .json, .jsonl, .ndjson or .log file", dir)
	}
	if len(others) > 0 {
		const mostNamed = 3
		assume(fmt.Sprintf("the directory's %d entries that are not .json, .jsonl, .ndjson or .log files are no part of the trace, such as %q",
			len(others), others[:min(len(others), mostNamed)]))
	}
	return files, nil
}

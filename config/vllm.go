package config

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kvhost/kvhost/config/internal/tree"
	"github.com/kvhost/kvhost/config/internal/vllm"
	"github.com/kvhost/kvhost/sdk"
)

const vllmFlag = "--kv-transfer-config"

// vllmLayers translates vLLM's --kv-transfer-config into our own keys.
func (l *loader) vllmLayers(given string, blockTokens sdk.Tokens) []layer {
	if given = strings.TrimSpace(strings.TrimPrefix(given, "\uFEFF")); given == "" {
		return nil
	}
	text := []byte(given)
	dir := l.workDir
	if !strings.HasPrefix(given, "{") {
		path := absolute(l.workDir, strings.TrimPrefix(given, "@"))
		var err error
		if text, err = ReadTextFile(path, maxFileBytes); err != nil {
			l.fail(vllmFlag, fmt.Errorf("give a JSON object, or a file that holds one: %w", err))
			return nil
		}
		dir = filepath.Dir(path)
	}
	document, err := asDocument(parseJSON(vllm.ExpandSuffixes(text)))
	if err != nil {
		l.fail(vllmFlag, err)
		return nil
	}
	document, err = l.expand(document, dir)
	l.fail(vllmFlag, err)
	l.vllm = vllm.Translate(document, dir, blockTokens, vllmReporter{l})
	if tier := l.vllm.Tier; tier != nil {
		l.fail(vllmFlag, tree.Under(tier.At, sdk.DecodeOptions(l.vllm.Values, &settings{}, dir)))
	}
	return []layer{{vllmFlag, dir, l.vllm.Values}}
}

// vllmReporter records problems against the flag.
type vllmReporter struct{ *loader }

func (r vllmReporter) Fail(err error)           { r.fail(vllmFlag, err) }
func (r vllmReporter) Warn(message string)      { r.warn(vllmFlag, message) }
func (r vllmReporter) Reported(key string) bool { return r.reported(vllmFlag, key) }

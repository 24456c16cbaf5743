package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kvhost/kvhost/config/internal/tree"
	"github.com/kvhost/kvhost/config/internal/vllm"
	"github.com/kvhost/kvhost/sdk"
)

// Sources are the places that settings come from, weakest first.
type Sources struct {
	// File is YAML, JSON or TOML. If it is empty, KVHOST_CONFIG may name one.
	File string
	// Environ is the environment, as [os.Environ] returns it.
	Environ []string
	// KVTransferConfig is the value of vLLM's flag: JSON, or a file that holds it.
	KVTransferConfig string
	// Flags apply in order.
	Flags []Flag
	// Serving is set for kvhost serve, the one command that has a model and keys to lose.
	Serving bool
}

// Flag sets one key from the command line.
type Flag struct {
	// Name is what the user typed, such as "--block-size"; errors quote it.
	Name string
	// Key is dotted, such as "cache.block_tokens".
	Key string
	// Value is text, or for a list or a map, YAML.
	Value string
}

// Load reads, merges and validates the sources. The error lists every problem,
// one a line, each with its source and key. Warnings name what was ignored, and
// are returned with an error too.
func Load(sources Sources) (config Config, warnings []string, err error) {
	workDir, err := os.Getwd()
	if err != nil {
		return Config{}, nil, fmt.Errorf("finding the working directory: %w", err)
	}
	l := loader{workDir: workDir, environ: parseEnviron(sources.Environ)}
	weak := slices.Concat(l.fileLayers(sources.File), l.environLayers())
	strong := l.flagLayers(sources.Flags)
	// vLLM may count a chunk in blocks, whose size any other source may set.
	blockTokens := merge(slices.Concat(weak, strong)).settings.Cache.BlockTokens
	layers := slices.Concat(weak, l.vllmLayers(sources.KVTransferConfig, blockTokens), strong)
	merged := merge(layers)
	switch tier := l.vllm.Tier; {
	case tier == nil || tier.File == "":
	case sources.File == "":
		sources.File = tier.File
		return Load(sources)
	case tier.File != absolute(workDir, sources.File):
		l.warn(vllmFlag, "the tier's config is ignored: --config replaces it")
	}
	leftToModel := func(key string) bool {
		_, given := merged.winner(key)
		return !given && merged.settings.Model.Path != ""
	}
	// These need no look at the model, and other settings are checked against them.
	if leftToModel("cache.chunk_tokens") {
		merged.settings.Cache.ChunkTokens = modelChunkTokens
	}
	if leftToModel("cache.offload_prompt_only") {
		merged.settings.Cache.OffloadPromptOnly = false // A real reply comes back in the next turn.
	}

	l.checkLostValues(layers, sources.Serving)
	l.checkMisspeltSecrets(merged)
	config = merged.settings.config()
	config.references, config.secretVariables = l.references, l.secretVariables
	config.Connector.Dir = merged.optionsDir(workDir)
	for _, key := range modelDefaults {
		if leftToModel(key) {
			config.unset = append(config.unset, key)
		}
	}
	for _, p := range validate(merged.settings) {
		// A value that could not be read has been reported, and says nothing more.
		if source := merged.source(p.key); !l.reported(source, p.key) {
			l.fail(source, fmt.Errorf("%s: %s", p.key, p.message))
		}
	}
	if len(l.problems) == 0 {
		l.vllm.Check(config.Connector.Spec, vllmReporter{&l})
	}
	if l.vllm.Tier != nil && len(l.problems) == 0 {
		config.Connector, err = config.Connector.AsTier()
		l.fail(vllmFlag, err)
	}
	if len(l.problems) > 0 {
		return Config{}, l.warnings, errors.Join(l.problems...)
	}
	return config, l.warnings, nil
}

// loader turns sources into layers, and gathers what is wrong with them.
type loader struct {
	workDir  string
	environ  map[string]string
	problems []error
	warnings []string
	// These become the [Config]'s.
	references      map[string]string
	secretVariables []string

	vllm vllm.Translation
}

// layer is what one source says, in the shape of a file.
type layer struct {
	source string
	// dir is where its relative paths start.
	dir    string
	values map[string]any
}

// newLayer expands the references in values, and checks their keys and types.
func (l *loader) newLayer(source, dir string, values map[string]any) layer {
	expanded, err := l.expand(values, dir)
	l.fail(source, err)
	l.fail(source, sdk.DecodeOptions(expanded, &settings{}, dir))
	return layer{source, dir, expanded}
}

// fail records err, or each error that it joins, against a source.
func (l *loader) fail(source string, err error) {
	for _, problem := range tree.Problems(err) {
		l.problems = append(l.problems, fmt.Errorf("%s: %w", source, problem))
	}
}

func (l *loader) warn(source, message string) {
	l.warnings = append(l.warnings, source+": "+message)
}

func (l *loader) reported(source, key string) bool {
	return slices.ContainsFunc(l.problems, func(problem error) bool {
		return strings.HasPrefix(problem.Error(), source+": "+key+":")
	})
}

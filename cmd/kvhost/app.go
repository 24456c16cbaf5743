package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/sdk"
)

// app holds what all commands share: the configuration's sources and the log.
type app struct {
	sources   config.Sources
	logLevel  string
	logFormat string
	// logger, which writes to stderr, is set before any command runs.
	logger hclog.Logger
	stderr *statusWriter
}

// A keyFlag is short for --set. Those that vLLM has keep its names.
type keyFlag struct{ name, key, usage string }

var namespaceFlag = keyFlag{"namespace", "cache.namespace", "`NAME` of the cache on a shared store"}

var schedulerFlags = []keyFlag{
	{"block-size", "cache.block_tokens", "`TOKENS` in a block"},
	{"num-gpu-blocks-override", "cache.blocks", "`BLOCKS` in the local pool"},
	{"prefix-cache-retention-interval", "cache.retention_interval", "keep window and recurrent state every `TOKENS`, or dense"},
	{"max-num-seqs", "scheduler.max_num_seqs", "most `REQUESTS` running at once"},
	{"max-num-batched-tokens", "scheduler.max_num_batched_tokens", "most `TOKENS` computed in a step"},
	{"max-model-len", "scheduler.max_model_len", "most `TOKENS` in a prompt and its output"},
}

func (a *app) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&a.sources.File, "config", "c", "", "read settings from a YAML, JSON or TOML `FILE`")
	flags.StringVar(&a.sources.KVTransferConfig, "kv-transfer-config", "", "vLLM's connector settings, as `JSON` or a file of it")
	flags.StringVar(&a.logLevel, "log-level", "warn", "`LEVEL` of the log: "+oneOf(logLevels))
	flags.StringVar(&a.logFormat, "log-format", "text", "`FORMAT` of the log: "+oneOf(logFormats))
	flags.Func("set", "set any `KEY=VALUE`, such as cache.chunk_tokens=512; may be repeated", func(assignment string) error {
		key, value, ok := strings.Cut(assignment, "=")
		if !ok {
			return errors.New("write KEY=VALUE, such as cache.chunk_tokens=512")
		}
		a.set("--set", key, value)
		return nil
	})
	flags.Func("connector", "the `PLUGIN` to use: a connector's name, a path with a slash, or none", func(connector string) error {
		if connector == "" {
			return errEmpty
		}
		a.selectConnector("--connector", connector)
		return nil
	})
	a.addKeyFlags(flags, append([]keyFlag{namespaceFlag}, schedulerFlags...))
}

func (a *app) addKeyFlags(flags *pflag.FlagSet, keys []keyFlag) {
	for _, flag := range keys {
		flags.Func(flag.name, fmt.Sprintf("%s (%s)", flag.usage, flag.key), func(value string) error {
			if value == "" {
				return errEmpty
			}
			a.set("--"+flag.name, flag.key, value)
			return nil
		})
	}
}

// An empty value is most often a variable that a script forgot to set. Taken for none,
// it would turn off a key, a model or a whole configuration.
var errEmpty = errors.New("it is empty; give a value, or leave it out")

// refuseEmpty finds an empty argument, or an empty value for a flag that names a file.
func refuseEmpty(cmd *cobra.Command, args []string) (err error) {
	if slices.Contains(args, "") && !cmd.Hidden {
		return fmt.Errorf("an argument: %w", errEmpty)
	}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		placeholder, _ := pflag.UnquoteUsage(flag)
		if (placeholder == "FILE" || placeholder == "JSON") && flag.Value.Type() == "string" && flag.Value.String() == "" {
			err = fmt.Errorf("--%s: %w", flag.Name, errEmpty)
		}
	})
	return err
}

func (a *app) set(flag, key, value string) {
	a.sources.Flags = append(a.sources.Flags, config.Flag{Name: flag, Key: key, Value: value})
}

// selectConnector takes a name, or like a shell, a path if it has a slash.
func (a *app) selectConnector(flag, connector string) {
	if strings.Contains(connector, "/") {
		a.set(flag, "connector.name", "")
		a.set(flag, "connector.path", connector)
		return
	}
	a.set(flag, "connector.name", connector)
}

// load reads the configuration, logs what it ignored, and says where connectors are.
func (a *app) load() (config.Config, sdk.Discovery, error) {
	loaded, warnings, err := config.Load(a.sources)
	for _, warning := range warnings {
		a.logger.Warn(warning)
	}
	if err != nil {
		return config.Config{}, sdk.Discovery{}, inputError{err}
	}
	// No child inherits them. A reload finds them in a.sources.
	for _, name := range loaded.SecretVariables() {
		_ = os.Unsetenv(name)
	}
	found, err := discovery(loaded.Connector.PluginDirs)
	return loaded, found, err
}

func (a *app) hostOptions() (host.Options, error) {
	loaded, found, err := a.load()
	return host.Options{Config: loaded, Discovery: found, Logger: a.logger}, err
}

func oneOf(choices []string) string {
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

package main

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk/client"
)

// addCompletions tells shells what each argument and flag takes, going by the name
// that the help gives its value.
func (a *app) addCompletions(root *cobra.Command) {
	directories := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	byName := map[string]cobra.CompletionFunc{
		// Traces and reports have all sorts of endings.
		"TRACE": anyFile, "FILE": anyFile, "JSON": filesEndingIn("json"), "DIR": directories,
		"PLUGIN": a.completeConnectors, "KEY=VALUE": completeKeys,
		"LEVEL": words(logLevels...), "POLICIES": listOf(evictionPolicies),

		// The same name means more for these, which go by command and flag.
		"kvhost --config": filesEndingIn(configEndings...), "check": filesEndingIn(configEndings...),
		"plan --model": filesEndingIn("json"), "serve --model": filesEndingIn("gguf"), "plan --html": filesEndingIn("html"),
		"plan --kv-cache-dtype": words("auto", "float32", "bfloat16", "float16", "fp8", "int8"),
	}
	find := func(names ...string) cobra.CompletionFunc {
		for _, name := range names {
			if complete := byName[name]; complete != nil {
				return complete
			}
		}
		return cobra.NoFileCompletions
	}
	for _, command := range append(root.Commands(), root) {
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			value, _ := pflag.UnquoteUsage(flag)
			// It fails only for a flag that is unknown, or has a completion already.
			_ = command.RegisterFlagCompletionFunc(flag.Name, find(command.Name()+" --"+flag.Name, value))
		})
		_, arguments, _ := strings.Cut(command.Use, " ")
		complete := find(command.Name(), strings.Trim(arguments, "[]."))
		command.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 && !strings.Contains(arguments, "...") {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return complete(cmd, args, typed)
		}
	}
	root.ValidArgsFunction = nil
}

var (
	configEndings = []string{"yaml", "yml", "json", "toml"}
	anyFile       = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
)

func filesEndingIn(endings ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(endings, cobra.ShellCompDirectiveFilterFileExt)
}

func words(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

// listOf completes the last item of a list with commas.
func listOf(choices []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, typed string) (lists []string, _ cobra.ShellCompDirective) {
		earlier := typed[:strings.LastIndex(typed, ",")+1]
		for _, choice := range choices {
			if !slices.Contains(strings.Split(earlier, ","), choice) {
				lists = append(lists, earlier+choice)
			}
		}
		return lists, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeKeys(_ *cobra.Command, _ []string, typed string) (keys []string, _ cobra.ShellCompDirective) {
	if strings.Contains(typed, "=") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for _, key := range config.Keys() {
		keys = append(keys, key+"=")
	}
	return keys, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

// completeConnectors starts none of them.
func (a *app) completeConnectors(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if strings.Contains(typed, "/") || strings.HasPrefix(typed, ".") {
		return nil, cobra.ShellCompDirectiveDefault
	}
	// With a configuration that does not load, those on PATH are still found.
	loaded, _, _ := config.Load(a.sources)
	found, _ := discovery(loaded.Connector.PluginDirs)
	return append(slices.Sorted(maps.Keys(client.Installed(found))), config.None), cobra.ShellCompDirectiveNoFileComp
}

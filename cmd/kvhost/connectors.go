package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

func connectorsCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "connectors [PLUGIN...]",
		Short: "List connectors and their options",
		Long: `Lists the built-in connectors, and every kvhost-connector-NAME in
connector.plugin_dirs or on PATH. Each is started briefly to describe itself.
PLUGIN, a name or a path with a slash, lists only that one.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			_, found, err := a.load()
			if err != nil {
				return err
			}
			asked := len(names) > 0
			if !asked {
				names = slices.Sorted(maps.Keys(client.Installed(found)))
			}
			listings := listConnectors(cmd.Context(), names, found)
			// One broken program on PATH must not hide the rest, unless it was asked for.
			if i := slices.IndexFunc(listings, func(l listing) bool { return l.Error != "" }); asked && i >= 0 {
				return inputError{errors.New(listings[i].Error)}
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), listings)
			}
			return writeListings(cmd.OutOrStdout(), listings)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON list")
	return cmd
}

type listing struct {
	client.Description
	// Path is empty for a built-in connector.
	Path  string `json:"path,omitempty"`
	Error string `json:"error,omitempty"`
}

const describeTimeout = 15 * time.Second

func listConnectors(ctx context.Context, names []string, found sdk.Discovery) []listing {
	installed := client.Installed(found)
	listings := make([]listing, len(names))
	var described sync.WaitGroup
	for i, name := range names {
		described.Go(func() {
			l := &listings[i]
			spec := sdk.Spec{Name: name, StartTimeout: describeTimeout}
			if strings.Contains(name, "/") {
				spec.Name = ""
				spec.Path = sdk.Path(name)
				l.Path = name
			} else if installed[name] != nil && found.Builtin[name] == nil {
				l.Path = installed[name][0]
			}
			var err error
			if l.Description, err = client.Describe(ctx, spec, found); err != nil {
				l.Error = err.Error()
			}
			l.Name = cmp.Or(spec.Name, l.Name) // What selects it, whatever it calls itself.
		})
	}
	described.Wait()
	return listings
}

func writeListings(w io.Writer, listings []listing) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for i, l := range listings {
		if i > 0 {
			fmt.Fprintln(table)
		}
		fmt.Fprintf(table, "%s (%s): %s\n", strings.TrimSpace(l.Name+" "+l.Version), cmp.Or(l.Path, "built in"), cmp.Or(l.Error, l.Summary))
		for _, option := range l.Options {
			fmt.Fprintf(table, "  %s\t%s\t%s\n", option.Name, option.Type, optionHelp(option))
		}
	}
	return table.Flush()
}

func optionHelp(option client.Option) string {
	switch {
	case option.Secret:
		return option.Doc + " (secret)"
	case option.Default != nil:
		return fmt.Sprintf("%s (default %v)", option.Doc, option.Default)
	}
	return option.Doc
}

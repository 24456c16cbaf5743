package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

func purgeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "purge",
		Short: "Empty the configured namespace in every connector",
		Long: `Drops everything that the configured connectors hold under cache.namespace, and
names any connector that could not. Other namespaces are left alone.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := a.hostOptions()
			if err != nil {
				return err
			}
			if err := host.Purge(cmd.Context(), options); err != nil {
				return err
			}
			result := "No connector is configured, so there is nothing to purge."
			if c := options.Config; c.Connector.Enabled() {
				result = fmt.Sprintf("Purged namespace %q of connector %q.", c.Cache.Namespace, c.Connector.ID)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), result)
			return err
		},
	}
}

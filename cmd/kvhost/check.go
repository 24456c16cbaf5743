package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

func checkCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate a configuration and print it in full",
		Long: `Validates the configuration, starts and opens its connectors as a real run would,
and prints every setting in effect as YAML that --config reads back. Secret
options are hidden. FILE is the same as --config FILE.

If --kv-transfer-config names KVHostConnector or KVHostTier, it checks those
settings and the connector that vLLM would run.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				if a.sources.File != "" {
					return inputError{errors.New("give the file once: as FILE or as --config")}
				}
				a.sources.File = args[0]
			}
			options, err := a.hostOptions()
			if err != nil {
				return err
			}
			checked, connector, err := host.Check(cmd.Context(), options)
			if err != nil {
				return err
			}
			err = checked.WriteYAML(cmd.OutOrStdout(), connector)
			if err == nil && connector != nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "# Unless it is set, connector.window is sized for the connector's concurrency, up to %v.\n", host.MostDefaultWindow)
			}
			return err
		},
	}
	a.addKeyFlags(cmd.Flags(), []keyFlag{{"model", "model.path", "load this GGUF `FILE`, and show what it decides"}})
	return cmd
}

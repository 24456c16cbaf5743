package main

import (
	"encoding/json"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

func bridgeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:    "bridge",
		Short:  "Serve the engine that started this process",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Or a report to an engine that was killed would end us before the connector has flushed.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			options, err := a.hostOptions()
			if err == nil {
				err = host.Bridge(cmd.Context(), options, cmd.InOrStdin(), cmd.OutOrStdout())
			}
			if err != nil {
				// So that the engine's own error says why, if it is still there to read this.
				_ = json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{"error": err.Error()})
			}
			return err
		},
	}
}

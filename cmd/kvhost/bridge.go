package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/sdk"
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
			// It stops when its input ends, since the engine may have stores to finish first.
			sdk.LeaveStoppingToParent()
			cmd.SetContext(context.WithoutCancel(cmd.Context()))
			err := a.bridge(cmd)
			if err != nil {
				// So that the engine's own error says why, if it is still there to read this.
				_ = json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{"error": err.Error()})
			}
			return err
		},
	}
}

func (a *app) bridge(cmd *cobra.Command) error {
	// The engine's settings come in its first message, since anyone can read a command line.
	var hello struct {
		Overrides [][2]string `json:"overrides"`
	}
	var read bytes.Buffer
	if err := json.NewDecoder(io.TeeReader(cmd.InOrStdin(), &read)).Decode(&hello); err != nil {
		return inputError{fmt.Errorf("reading the engine's settings: %w", err)}
	}
	for _, override := range hello.Overrides {
		a.set("the engine's settings", override[0], override[1])
	}
	options, err := a.hostOptions()
	if err != nil {
		return err
	}
	options.Reread = a.load
	return host.Bridge(cmd.Context(), options, io.MultiReader(&read, cmd.InOrStdin()), cmd.OutOrStdout())
}

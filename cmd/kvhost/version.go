package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/sdk"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the versions of kvhost and of its connector contract",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "kvhost version", version())
			return err
		},
	}
}

// release is also the version of both wheels. make dist reads it, or sets another.
var release = "0.2.0"

func version() string {
	return fmt.Sprintf("%s, connector contract %d, %s %s/%s", release, sdk.ContractVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

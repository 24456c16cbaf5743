package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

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

// release is set by make dist. Other builds have the version that Go takes from git.
var release string

func version() string {
	var module string
	if build, ok := debug.ReadBuildInfo(); ok {
		module = build.Main.Version
	}
	return fmt.Sprintf("%s, connector contract %d, %s %s/%s",
		cmp.Or(release, module, "(devel)"), sdk.ContractVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// Command kvhost hosts KV-cache connectors behind a vLLM-style scheduler.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host"
	"github.com/kvhost/kvhost/sdk"
)

func main() {
	if serveBuiltin(os.Args[1:]) {
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly stop, and a second one kills.
	context.AfterFunc(ctx, stop)
	a := &app{sources: config.Sources{Environ: os.Environ()}}
	err := rootCommand(a).ExecuteContext(ctx)
	if errors.Is(err, context.Canceled) {
		err = failure{errors.New("interrupted")}
	}
	if err != nil {
		a.reportError(os.Stderr, err)
	}
	os.Exit(exitStatus(err))
}

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:           "kvhost",
		Short:         "Host KV-cache connectors behind a vLLM-style scheduler",
		Long:          overview,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, args []string) error {
			return errors.Join(a.startLogging(cmd, args), refuseEmpty(cmd, args))
		},
	}
	a.addFlags(root.PersistentFlags())
	cobra.EnableCommandSorting = false
	addGroup(root, "Operate a running host, in any engine:", statusCommand(a), explainCommand(a), reloadCommand(a), purgeCommand(a), recordCommand(a))
	addGroup(root, "Choose a configuration:", checkCommand(a), connectorsCommand(a), planCommand(a))
	addGroup(root, "Run kvhost's own scheduler:", replayCommand(a), serveCommand(a))
	addGroup(root, "Write a connector:", newCommand(), conformCommand(a), benchCommand(a))
	root.AddCommand(versionCommand(), bridgeCommand(a))
	help := root.HelpFunc()
	root.SetHelpFunc(func(command *cobra.Command, args []string) {
		showSchedulerFlags(root, command)
		help(command, args)
	})
	for _, command := range root.Commands() {
		markFailures(command)
		if !command.Hidden {
			command.SetOut(terminalWriter{os.Stdout})
		}
	}
	a.addCompletions(root)
	return root
}

// failure is the error of a command that ran. Any other comes from cobra, which
// did not understand the command line.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func markFailures(command *cobra.Command) {
	run := command.RunE
	if run == nil {
		return
	}
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if err := run(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// inputError is one that the user fixes by changing a flag or a file.
type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

func isUsage(err error) bool { return !errors.As(err, new(failure)) }

func exitStatus(err error) int {
	switch {
	case err == nil:
		return 0
	case isUsage(err), errors.As(err, new(inputError)), errors.Is(err, host.ErrInput):
		return 2
	}
	return 1
}

func printError(w io.Writer, err error) {
	message := strings.TrimSpace(err.Error())
	if isUsage(err) {
		fmt.Fprintf(terminalWriter{w}, "kvhost: %s\nRun \"kvhost --help\" for usage.\n", message)
		return
	}
	for line := range strings.SplitSeq(message, "\n") {
		fmt.Fprintln(w, "kvhost:", sdk.Printable(line))
	}
}

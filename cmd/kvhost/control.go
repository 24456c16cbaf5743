package main

import (
	"errors"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

// addChoiceFlags adds those that choose among running hosts.
func addChoiceFlags(command *cobra.Command, choice *host.Choice) {
	command.Flags().IntSliceVar(&choice.PIDs, "pid", nil, "only this user's host `PID`, as kvhost status shows it; may be repeated")
	command.Flags().Func("server", "the kvhost serve at `URL`, with server.admin_key; may be repeated", func(server string) error {
		if !strings.Contains(server, "://") {
			server = "http://" + server
		}
		if u, err := url.Parse(server); err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("write HOST:PORT, or a URL such as http://127.0.0.1:8000")
		}
		choice.Servers = append(choice.Servers, server)
		return nil
	})
}

// operate makes a command act on running hosts, and returns what its flags fill in.
func (a *app) operate(command *cobra.Command, run func(o host.Operator, args []string) error) *host.Operator {
	o := &host.Operator{}
	addChoiceFlags(command, &o.Choice)
	command.RunE = func(cmd *cobra.Command, args []string) error {
		o.Out = cmd.OutOrStdout()
		if len(o.Servers) > 0 {
			loaded, _, err := a.load()
			if err != nil {
				return err
			}
			o.Keys = loaded.Server
		}
		return run(*o, args)
	}
	return o
}

const jsonUsage = "write one JSON object for each host"

func statusCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the health, sizes and hits of running hosts",
		Long: `Shows each of this user's running hosts, under vLLM, LMCache, SGLang or kvhost
serve: the health of its stores, the last error, what they hold, their measured
speed, the hits and the time saved.`,
		Args: cobra.NoArgs,
	}
	o := a.operate(command, func(o host.Operator, _ []string) error { return o.Status(command.Context()) })
	command.Flags().BoolVar(&o.JSON, "json", false, jsonUsage)
	return command
}

func explainCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "explain [ID]",
		Short: "Say why a request missed the cache",
		Long: `Prints the receipt of the request whose reply had this id: its tokens by source,
its wait, the time saved, and why its hit ended. Without an id, summarises the
latest requests, and says what would help most.`,
		Example: `  kvhost explain chatcmpl-8d1f0c2b9a7e4f36
  kvhost explain`,
		Args: cobra.MaximumNArgs(1),
	}
	o := a.operate(command, func(o host.Operator, args []string) error {
		id := strings.Join(args, "")
		if len(args) > 0 && id == "" {
			return inputError{errors.New("the id is empty; leave it out for a summary")}
		}
		return o.Explain(command.Context(), id)
	})
	command.Flags().BoolVar(&o.JSON, "json", false, jsonUsage)
	return command
}

func reloadCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "reload",
		Short: "Have running hosts read their configuration again",
		Long: `Each host reads the file that it was started with, and each ${file:} in its
settings, and replaces its connector if that has changed. No request fails. If
anything is wrong, the host goes on as it was.`,
		Args: cobra.NoArgs,
	}
	var options host.ReloadOptions
	a.operate(command, func(o host.Operator, _ []string) error {
		if len(o.Servers) == 0 && (len(a.sources.Flags) > 0 || a.sources.File != "" || a.sources.KVTransferConfig != "") {
			return inputError{errors.New("reload takes no settings: each host reads its own file again, so edit that")}
		}
		return o.Reload(command.Context(), options)
	})
	command.Flags().BoolVar(&options.Force, "force", false, "replace the connector although nothing has changed, or a store would stop working")
	command.Flags().BoolVar(&options.StopFirst, "stop-first", false, "stop the old connector before the new one starts")
	return command
}

func recordCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "record FILE",
		Short: "Record a running host's traffic for plan",
		Long: `Writes the traffic of a running host to a new file until Ctrl-C, with the measured
speeds of its engine and its store. The file holds no text, token or salt: only
times, lengths, and which prompts start alike.`,
		Example: `  kvhost record traffic.jsonl
  kvhost plan traffic.jsonl`,
		Args: cobra.ExactArgs(1),
	}
	a.operate(command, func(o host.Operator, args []string) error { return o.Record(command.Context(), args[0], a.announce) })
	return command
}

package main

import (
	"errors"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

func purgeCommand(a *app) *cobra.Command {
	var purge host.PurgeOptions
	command := &cobra.Command{
		Use:   "purge",
		Short: "Empty the configured namespace, or one tenant of it",
		Long: `Drops everything that is cached under cache.namespace, and says what was and was
not emptied. Other namespaces are left alone.

If a server runs at server.listen, that empties its prefix cache and its
connectors, and may need server.admin_key. Otherwise the configured connectors
are opened and emptied.`,
		Example: `  kvhost purge -c kvhost.yaml
  kvhost purge -c kvhost.yaml --salt "$SALT" --server host1:8000 --server host2:8000`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := a.hostOptions()
			if err != nil {
				return err
			}
			return host.PurgeAndReport(cmd.Context(), options, purge, cmd.OutOrStdout())
		},
	}
	flags := command.Flags()
	flags.Func("salt", "drop only the chunks of requests with this cache_salt, `SALT`", func(salt string) error {
		switch {
		case salt == "": // An unset variable must not purge every tenant.
			return errors.New("it is empty; leave it out to purge every tenant")
		case !utf8.ValidString(salt):
			return errors.New("it is not UTF-8, so no request can have had it")
		case purge.Salt != "":
			return errors.New("give one salt at a time")
		}
		purge.Salt = salt
		return nil
	})
	flags.Func("server", "purge the server at `URL` instead of the one at server.listen; may be repeated", func(server string) error {
		if !strings.Contains(server, "://") {
			server = "http://" + server
		}
		if u, err := url.Parse(server); err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
			return errors.New("write HOST:PORT, or a URL such as http://127.0.0.1:8000")
		}
		purge.Servers = append(purge.Servers, server)
		return nil
	})
	flags.BoolVar(&purge.Offline, "offline", false, "contact no server, and empty only the configured connectors")
	command.MarkFlagsMutuallyExclusive("server", "offline")
	return command
}

package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

func serveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve an OpenAI-compatible API from the synthetic engine",
		Long: `Serves completions and chat through the scheduler and the configured connector,
with /health, /metrics, /status and /reset_prefix_cache.

The synthetic engine answers. It runs no model, so its text means nothing, but one
wrong byte from any cache would change it. SIGTERM or Ctrl-C lets requests finish.`,
		Example: `  kvhost serve
  KVHOST_SERVER_API_KEY=sesame kvhost serve --listen 127.0.0.1:8080 --config kvhost.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := a.hostOptions()
			if err != nil {
				return err
			}
			return host.Serve(cmd.Context(), options, func(address net.Addr) {
				fmt.Fprintf(a.stderr, "Serving %q at http://%s with the synthetic engine, whose text means nothing.\n", options.Config.Model.Name, address)
			})
		},
	}
	a.addKeyFlags(cmd.Flags(), []keyFlag{
		{"listen", "server.listen", "listen on `HOST:PORT` instead of 127.0.0.1:8000"},
		{"api-key", "server.api_key", "require `KEY` as a bearer token"},
	})
	return cmd
}

package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/host"
)

func serveCommand(a *app) *cobra.Command {
	var recordFile string
	var accessLog bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve an OpenAI-compatible API",
		Long: `Serves completions and chat through the scheduler and the configured connector,
with /health, /metrics, /status and /reset_prefix_cache.

With --model, llama.cpp answers, in the program kvhost-llama. Without, the synthetic
engine does: its text means nothing, but one wrong byte from any cache would change
it. SIGTERM or Ctrl-C lets requests finish. SIGHUP reloads the connector's settings
and the keys.`,
		Example: `  kvhost serve --model model.gguf
  KVHOST_SERVER_API_KEY=sesame kvhost serve --listen 127.0.0.1:8080 --config kvhost.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// From the start, so that a reload while a model loads does not end the process.
			hangups := make(chan os.Signal, 1)
			signal.Notify(hangups, syscall.SIGHUP)
			a.sources.Serving = true
			options, err := a.hostOptions()
			if err = errors.Join(err, checkOutput(cmd, "--record", recordFile, recordingFile)); err != nil {
				return err
			}
			options.Reread = a.load
			options.ReloadSignals = hangups
			if accessLog {
				options.AccessLog = a.newLogger(hclog.Info).Named("access")
			}
			if recordFile != "" {
				file, err := os.OpenFile(recordFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
				if err != nil {
					return inputError{fmt.Errorf("--record: %w", err)}
				}
				defer file.Close()
				options.Record = file
			}
			engine := "the synthetic engine, whose text means nothing"
			if path := options.Config.Model.Path; path != "" {
				engine = "llama.cpp"
				a.announce("Loading %q.", path)
			}
			return host.Serve(cmd.Context(), options, func(address net.Addr, model string) {
				a.announce("Serving %q at http://%s with %s.", model, address, engine)
			})
		},
	}
	a.addKeyFlags(cmd.Flags(), []keyFlag{
		{"listen", "server.listen", "listen on `HOST:PORT` instead of 127.0.0.1:8000"},
		{"model", "model.path", "serve this GGUF `FILE`"},
		{"served-model-name", "model.name", "the `NAME` that clients ask for"},
		{"threads", "llama.threads", "`THREADS` that compute"},
		{"chat-template", "llama.chat_template", "Jinja `FILE` to use instead of the model's chat template"},
		{"gpu-layers", "llama.gpu_layers", "`LAYERS` on the GPU; -1 is all"},
		{"kv-events-config", "kv_events", "publish KV events for routers, with vLLM's settings as `JSON`"},
		{"api-key", "server.api_key", "require `KEY` as a bearer token"},
	})
	cmd.Flags().StringVar(&recordFile, "record", "", "append the traffic to `FILE` as a trace for plan, without any text or token")
	cmd.Flags().BoolVar(&accessLog, "access-log", false, "log each request, whatever --log-level says")
	return cmd
}

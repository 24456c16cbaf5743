package host

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/connector"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/host/internal/tier"
)

// Bridge lends the configured connector to the engine that started this one,
// until its requests end. The protocol is private to integrations/client.
func Bridge(ctx context.Context, o Options, requests io.Reader, reports io.Writer) (err error) {
	var hello tier.Hello
	decoder := json.NewDecoder(requests)
	if err := decoder.Decode(&hello); err != nil {
		return inputError{fmt.Errorf("reading the description of the engine's rows: %w", err)}
	}
	asRead := o
	if o.Config, err = hello.Configure(o.Config); err != nil {
		return inputError{err}
	}
	target, err := connector.NewTarget(o.Config, hello.LargestChunk(), o.Discovery, o.logger())
	if err != nil {
		return inputError{err}
	}
	t, err := tier.Open(ctx, hello, o.Config, target, reports)
	if err != nil {
		return startError(ctx, err)
	}
	t.Operate(ctx, control.Options{
		Engine: hello.Describe(asRead.Config.Model), Config: o.Config, Logger: o.logger(),
		ReadConfig: asRead.rereader(hello.LargestChunk(), config.Connector.AsTier),
	})
	return t.Serve(ctx, decoder)
}

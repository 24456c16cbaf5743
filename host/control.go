package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host/internal/control"
	"github.com/kvhost/kvhost/sdk"
)

// Choice says which running hosts a command is for.
type Choice = control.Choice

// ReloadOptions says how [Operator.Reload] treats the connector.
type ReloadOptions = control.ReloadOptions

// Operator carries out an operator's commands on running hosts.
type Operator struct {
	Choice
	// Keys open the servers that the choice names.
	Keys config.Server
	Out  io.Writer
	// JSON asks for one object a line instead of text.
	JSON bool
}

// each goes on past a host that fails.
func (o Operator) each(do func(control.Client) error) error {
	hosts, err := o.Hosts(o.Keys)
	for _, host := range hosts {
		if failure := do(host); failure != nil {
			err = errors.Join(err, fmt.Errorf("%v: %w", host, failure))
		}
	}
	return err
}

func (o Operator) print(value any, text string) error {
	if o.JSON {
		return json.NewEncoder(o.Out).Encode(value)
	}
	_, err := io.WriteString(o.Out, text)
	return err
}

// Status writes the state of each host.
func (o Operator) Status(ctx context.Context) error {
	gap := ""
	return o.each(func(host control.Client) error {
		status, err := host.Status(ctx)
		if err != nil {
			return err
		}
		defer func() { gap = "\n" }()
		return o.print(status, gap+status.Text())
	})
}

// Explain writes the receipts of the reply that had an id, whichever host gave it. Without
// an id, it summarises each host's latest requests.
func (o Operator) Explain(ctx context.Context, id string) error {
	found, gap := false, ""
	err := o.each(func(host control.Client) error {
		status, err := host.Status(ctx)
		if err != nil {
			return err
		}
		explanation, err := host.Explain(ctx, id)
		if err != nil || id != "" && len(explanation.Receipts) == 0 {
			return err
		}
		defer func() { found, gap = true, "\n" }()
		return o.print(explanation, gap+status.Title()+"\n"+explanation.Text())
	})
	if err == nil && !found {
		return fmt.Errorf("no host has a receipt for %q: a request gets one when it ends, and a host keeps its latest %d until it restarts", id, control.MostReceipts)
	}
	return err
}

// Reload has each host read its configuration again.
func (o Operator) Reload(ctx context.Context, options ReloadOptions) error {
	return o.each(func(host control.Client) error {
		replaced, err := host.Reload(ctx, options)
		if err != nil {
			return err
		}
		outcome := "Its connector's settings have not changed"
		if replaced {
			outcome = "Its connector was replaced"
		}
		_, err = fmt.Fprintf(o.Out, "Reloaded %v. %s.\n", host, outcome)
		return err
	})
}

// Record writes one host's traffic to a new file until ctx ends. It tells the user when it has begun.
func (o Operator) Record(ctx context.Context, path string, announce func(format string, values ...any)) error {
	hosts, err := o.Hosts(o.Keys)
	if err != nil {
		return err
	}
	if len(hosts) > 1 {
		return inputError{fmt.Errorf("a recording is of one host, and there are %v; choose with --pid", hosts)}
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return inputError{fmt.Errorf("%s exists, and a recording would replace it; name a new file", path)}
	} else if err != nil {
		return inputError{err}
	}
	defer file.Close()
	recorded, err := hosts[0].Record(ctx, file, func() { announce("Recording %v until Ctrl-C.", hosts[0]) })
	if err != nil {
		err = fmt.Errorf("%v: %w", hosts[0], err)
	}
	if recorded.Requests == 0 {
		return errors.Join(err, errors.New("no request has ended meanwhile, so there is no recording"), os.Remove(path))
	}
	_, writeErr := fmt.Fprintf(o.Out, "Recorded %d requests. Next: kvhost plan %s\n", recorded.Requests, path)
	return errors.Join(err, writeErr)
}

// describeServer takes the configuration that keys are made of, and the name that clients see.
func describeServer(c config.Config, model string, listen net.Addr) control.Engine {
	e := control.Engine{
		Name: "kvhost serve", Model: model, Listen: listen.String(),
		ChunkTokens: c.Cache.ChunkTokens, LocalTokens: sdk.Tokens(c.Cache.Blocks) * c.Cache.BlockTokens,
	}
	var groups []string
	for _, g := range c.Model.Groups {
		e.KVBytesPerToken += g.BytesPerToken
		e.Hybrid = e.Hybrid || g.Kind != sdk.Full
		groups = append(groups, fmt.Sprintf("%+v", g))
	}
	e.Identity = map[string]any{
		"model.name": c.Model.Name, "model.revision": c.Model.Revision, "model.groups": strings.Join(groups, " "),
		"cache.block_tokens": c.Cache.BlockTokens, "cache.chunk_tokens": c.Cache.ChunkTokens,
	}
	return e
}

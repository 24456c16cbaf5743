package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
	"github.com/kvhost/kvhost/sdk/machine"
)

// subject says what a report of conform or bench is about, so that a reader can repeat it.
type subject struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	// SHA256 is empty if no one file holds the connector's code.
	SHA256 string `json:"sha256,omitempty"`
	// Options have no secret. They are left out if the connector does not open.
	Options any       `json:"options,omitempty"`
	KVHost  string    `json:"kvhost"`
	Date    time.Time `json:"date"`
	Machine string    `json:"machine"`
}

// describeSubject opens the connector once more, since only it and its children know which options are secret.
func describeSubject(ctx context.Context, connector config.Connector, found sdk.Discovery, namespace string) subject {
	spec := client.WithDefaults(connector.Spec)
	s := subject{Name: spec.ID, KVHost: version(), Date: time.Now().UTC().Truncate(time.Second), Machine: describeMachine()}
	s.SHA256, _ = client.Digest(spec, found)

	const smallChunk = 4 << 10
	window, err := client.NewWindow(smallChunk)
	if err != nil {
		return s
	}
	defer window.Close()
	p, err := client.Start(ctx, spec, sdk.Env{
		Namespace: namespace, Dir: connector.Dir, Discovery: found, MaxValueBytes: smallChunk, Window: window.Bytes(), WindowPath: window.Path(),
	})
	if err != nil {
		return s
	}
	s.Name, s.Version, s.Options = cmp.Or(p.Description().Name, s.Name), p.Description().Version, p.Settings()["options"]
	if spec.Path == "" && found.Builtin[spec.Name] != nil {
		s.Version, _, _ = strings.Cut(s.KVHost, ",")
	}
	_ = p.Stop() // The suite has judged how it stops.
	return s
}

var processorName = regexp.MustCompile(`(?m)^model name\s*: (.*)$`)

// describeMachine leaves out the machine's name, since reports are published.
func describeMachine() string {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := processorName.FindSubmatch(info); match != nil {
		processor = string(match[1])
	}
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	memory, _ := machine.TotalMemory()
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s", runtime.NumCPU(), processor, float64(memory)/(1<<30), strings.TrimSpace(string(kernel)))
}

// Facts returns a label and a text for each field.
func (s subject) Facts() [][2]string {
	options := []byte("not known")
	if s.Options != nil {
		options, _ = json.Marshal(s.Options)
	}
	return [][2]string{
		{"connector", s.Name + " " + cmp.Or(s.Version, "(no version)")},
		{"sha256", cmp.Or(s.SHA256, "none: its code is not in one file")},
		{"options", string(options)},
		{"kvhost", s.KVHost},
		{"date", s.Date.Format(time.RFC3339)},
		{"machine", s.Machine},
	}
}

func (s subject) writeText(w io.Writer) {
	fmt.Fprintln(w)
	for _, fact := range s.Facts() {
		fmt.Fprintf(w, "%-10s %s\n", fact[0]+":", sdk.Printable(fact[1]))
	}
}

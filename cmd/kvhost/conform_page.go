package main

import (
	"bytes"
	"context"
	_ "embed"
	"html/template"
	"os"
	"strings"

	"github.com/kvhost/kvhost/sdk/conformance"
)

//go:embed conform_page.html
var conformPageText string

// writePage times a connector that conforms, and writes one page of both reports.
func (f *conformFlags) writePage(ctx context.Context, a *app, report conformReport) error {
	page := struct {
		conformReport
		Passed, Failed, Skipped int
		Suite                   conformance.Config
		Bench, NotTimed         string
	}{conformReport: report, Suite: f.suite, NotTimed: "it does not conform"}
	counts := tally(report.Report)
	page.Passed, page.Failed, page.Skipped = counts[conformance.Passed], counts[conformance.Failed], counts[conformance.Skipped]

	if report.OK() {
		options, err := a.hostOptions()
		if err != nil {
			return err
		}
		bench := usualBench()
		bench.Destructive, bench.WorkingSet = f.suite.Destructive, f.workingSet
		timed, err := measure(ctx, a, options, bench)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if page.NotTimed = ""; err != nil {
			page.NotTimed = err.Error()
			a.logger.Warn("the page lacks some timings", "cause", err)
		}
		if len(timed.Rows) > 0 {
			var table strings.Builder
			_ = timed.WriteText(&table) // A Builder takes everything.
			page.Bench = table.String()
		}
	}
	var text bytes.Buffer
	if err := template.Must(template.New("").Parse(conformPageText)).Execute(&text, page); err != nil {
		return err
	}
	return os.WriteFile(f.html, text.Bytes(), 0o666)
}

package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/sdk"
)

var (
	logLevels  = []string{"trace", "debug", "info", "warn", "error", "off"}
	logFormats = []string{"text", "json"}
)

func (a *app) startLogging(*cobra.Command, []string) error {
	level := hclog.LevelFromString(strings.TrimSuffix(strings.ToLower(a.logLevel), "ing"))
	if level == hclog.NoLevel {
		return fmt.Errorf("--log-level: %q is not known; use %s", a.logLevel, oneOf(logLevels))
	}
	a.logFormat = strings.ToLower(a.logFormat)
	if !slices.Contains(logFormats, a.logFormat) {
		return fmt.Errorf("--log-format: %q is not known; use %s", a.logFormat, oneOf(logFormats))
	}
	a.stderr = newStatusWriter(os.Stderr)
	a.logger = a.newLogger(level)
	return nil
}

func (a *app) logsJSON() bool { return a.logFormat == "json" && a.stderr != nil }

func (a *app) newLogger(level hclog.Level) hclog.Logger {
	logger := hclog.New(&hclog.LoggerOptions{Name: "kvhost", Level: level, Output: a.stderr, JSONFormat: a.logsJSON()})
	if a.logsJSON() {
		return logger
	}
	return escapingLogger{logger}
}

// announce tells the user what a command is doing, whatever the log's level.
func (a *app) announce(format string, values ...any) {
	if a.logsJSON() {
		a.newLogger(hclog.Info).Info(fmt.Sprintf(format, values...))
	} else {
		fmt.Fprintln(a.stderr, sdk.Printable(fmt.Sprintf(format, values...)))
	}
}

// reportError prints the error that ends a command.
func (a *app) reportError(w io.Writer, err error) {
	if a.logsJSON() {
		a.newLogger(hclog.Error).Error("exiting", "error", err)
	} else {
		printError(w, err)
	}
}

// escapingLogger escapes names and messages. In text, hclog escapes only values.
type escapingLogger struct{ hclog.Logger }

func (l escapingLogger) Named(name string) hclog.Logger {
	return escapingLogger{l.Logger.Named(sdk.Printable(name))}
}

func (l escapingLogger) With(fields ...any) hclog.Logger {
	return escapingLogger{l.Logger.With(fields...)}
}

func (l escapingLogger) Log(level hclog.Level, message string, fields ...any) {
	if level >= l.GetLevel() {
		l.Logger.Log(level, sdk.Printable(message), fields...)
	}
}

func (l escapingLogger) Trace(message string, fields ...any) { l.Log(hclog.Trace, message, fields...) }
func (l escapingLogger) Debug(message string, fields ...any) { l.Log(hclog.Debug, message, fields...) }
func (l escapingLogger) Info(message string, fields ...any)  { l.Log(hclog.Info, message, fields...) }
func (l escapingLogger) Warn(message string, fields ...any)  { l.Log(hclog.Warn, message, fields...) }
func (l escapingLogger) Error(message string, fields ...any) { l.Log(hclog.Error, message, fields...) }

package main

import (
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kvhost/kvhost/config"
	"github.com/kvhost/kvhost/host"
)

func purgeCommand(a *app) *cobra.Command {
	var purge host.PurgeOptions
	command := &cobra.Command{
		Use:   "purge",
		Short: "Empty a namespace, or one tenant of it",
		Long: `Drops everything that is cached under cache.namespace, and says what was and was
not emptied. Other namespaces are left alone.

It purges this user's running hosts, and the store that engines use by default.
Given a connector's settings, it purges only that store, and the hosts on it.`,
		Example: `  kvhost purge
  kvhost purge -c kvhost.yaml --salt-file salt.txt --server host1:8000 --server host2:8000`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, err := a.hostOptions()
			if err != nil {
				return err
			}
			purge.Progress = func(chunks int64) { a.announce("Still purging: %d chunks so far.", chunks) }
			return host.PurgeAndReport(cmd.Context(), options, purge, cmd.OutOrStdout())
		},
	}
	setSalt := func(salt string) error {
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
	}
	flags := command.Flags()
	flags.Func("salt-file", "drop only the chunks of requests whose cache_salt is in `FILE`; - is standard input", func(path string) error {
		salt, err := readSalt(path, command.InOrStdin())
		if err != nil {
			return err
		}
		return setSalt(salt)
	})
	flags.Func("salt", "like --salt-file, but other users can read a `SALT` on the command line", setSalt)
	addChoiceFlags(command, &purge.Choice)
	flags.BoolVar(&purge.Offline, "offline", false, "leave running hosts alone, and empty only the configured store")
	command.MarkFlagsMutuallyExclusive("server", "offline")
	command.MarkFlagsMutuallyExclusive("pid", "offline")
	return command
}

// readSalt leaves out what an editor adds, since any other salt would name another tenant.
func readSalt(path string, in io.Reader) (string, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer file.Close()
		in = file
	}
	text, err := config.ReadText(in, 64<<10)
	salt := strings.Trim(string(text), "\r\n")
	if strings.ContainsAny(salt, "\r\n") {
		return "", errors.New("it must hold one salt, on one line")
	}
	return salt, err
}

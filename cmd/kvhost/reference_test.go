package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk/client"
)

var rewrite = flag.Bool("rewrite", false, "write the generated pages of docs/reference again")

const generatedNote = "This page is generated from the program, by `make generate`.\n"

func expectCurrent(t *testing.T, name, want string) {
	t.Helper()
	path := "../../docs/reference/" + name
	if *rewrite {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s is out of date (%v); run make generate", path, err)
	}
}

func TestReferenceOfCommands(t *testing.T) {
	root := rootCommand(&app{})
	var page strings.Builder
	fmt.Fprintf(&page, "# Commands\n\n%s\nEvery command takes these flags:\n\n```\n%s```\n", generatedNote, root.PersistentFlags().FlagUsages())
	for _, command := range root.Commands() {
		if command.GroupID == "" {
			continue
		}
		fmt.Fprintf(&page, "\n## %s\n\n```\n%s\n\n%s\n", command.Name(), command.UseLine(), strings.TrimSpace(command.Short+".\n\n"+command.Long))
		for _, part := range [][2]string{{"Examples", command.Example}, {"Flags", command.LocalFlags().FlagUsages()}} {
			if part[1] != "" {
				fmt.Fprintf(&page, "\n%s:\n%s\n", part[0], strings.TrimRight(part[1], "\n"))
			}
		}
		page.WriteString("```\n")
	}
	expectCurrent(t, "commands.md", page.String())
}

func TestReferenceOfConnectorOptions(t *testing.T) {
	var listings []struct{ client.Description }
	args := []string{"connectors", "--json"}
	for _, plugin := range builtins {
		args = append(args, plugin.Name())
	}
	output, err := exec.Command("kvhost", args...).Output()
	if err = errors.Join(err, json.Unmarshal(output, &listings)); err != nil {
		t.Fatal(err)
	}
	var page strings.Builder
	fmt.Fprintf(&page, "# Options of the built-in connectors\n\n%sThey go under `connector.options`; `kvhost connectors` prints the same.\n", generatedNote)
	for _, l := range listings {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| Option | Type | Meaning |\n|---|---|---|\n", l.Name, l.Summary)
		for _, option := range l.Options {
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", option.Name, strings.ReplaceAll(option.Type, "|", `\|`), strings.ReplaceAll(optionHelp(option), "|", `\|`))
		}
	}
	expectCurrent(t, "options.md", page.String())
}

package main

import (
	"slices"

	"github.com/spf13/cobra"
)

const overview = `kvhost keeps an LLM's KV cache in memory, on disk or in a shared store. Whatever a
store does, answers stay right, the engine stays up, and a request is never much
slower than with no cache.

To see it work, run "kvhost replay". To use it in vLLM, install the wheel and add:

  --kv-transfer-config '{"kv_connector": "KVHostConnector", "kv_role": "kv_both"}'

Settings come from, weakest first: --config, KVHOST_* variables,
--kv-transfer-config and flags. "kvhost check" prints them all.`

// addGroup lists commands under a title in the help, in the order given.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

// schedulingCommands run a scheduler, or print its settings.
var schedulingCommands = []string{"serve", "replay", "plan", "check"}

// showSchedulerFlags keeps them out of the help of other commands. All commands take
// them, so that a script can give each the same settings.
func showSchedulerFlags(root, command *cobra.Command) {
	for _, flag := range schedulerFlags {
		root.PersistentFlags().Lookup(flag.name).Hidden = !slices.Contains(schedulingCommands, command.Name())
	}
}

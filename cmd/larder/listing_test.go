package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/larder-cache/larder/internal/testing/doccheck"
)

func TestCommandsAndFlagsMatchTheirListing(t *testing.T) {
	var lines []string
	var list func(cmd *cobra.Command)
	list = func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			line := fmt.Sprintf("%s --%s %s (default %q)", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue)
			if f.Shorthand != "" {
				lines = append(lines, strings.Join([]string{cmd.CommandPath(), "--" + f.Name, "-" + f.Shorthand}, " "))
			}
			lines = append(lines, line)
		})
		for _, sub := range cmd.Commands() {
			list(sub)
		}
	}
	root := newRootCommand()
	root.InitDefaultVersionFlag()
	list(root)
	doccheck.CheckListing(t, "../../api/cli.txt", lines)
}

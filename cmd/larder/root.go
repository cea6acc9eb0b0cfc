package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "larder",
		Short: "Operate Larder caches",
		Long: `Operate Larder caches.

Settings come from the environment, and flags override them:

  REDIS_URL               the Redis that the caches use
  DATABASE_URL            the PostgreSQL database that holds the outbox
  LARDER_NAMESPACE        the application's Config.Namespace (default "larder")
  LARDER_ID_SECRET        its Config.IDSecret, in base64, if it has one
  LARDER_ENCRYPTION_KEYS  its Config.EncryptionKeys, as id:base64,id:base64`,
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	s := newSettings(root.PersistentFlags())
	root.AddCommand(
		newDeadLetterCommand(s),
		newDoctorCommand(s),
		newInspectCommand(s),
		newInvalidateCommand(s),
		newLockCommand(s),
		newOutboxCommand(s),
		newPostgresCommand(s),
		newRelayCommand(s),
		newReportCommand(s),
		newVersionCommand(),
		newWatchCommand(s),
	)
	return root
}

// newGroupCommand returns a command that only holds others. Left to itself, cobra
// would answer a mistyped subcommand with help and success.
func newGroupCommand(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   name,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	group.AddCommand(commands...)
	return group
}

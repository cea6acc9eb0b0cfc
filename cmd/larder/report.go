package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/redis/store"
)

// fleetReport is the output of --json. Durations are nanoseconds, as on the status page.
type fleetReport struct {
	Namespace string `json:"namespace"`
	insight.Fleet
}

func newReportCommand(s *settings) *cobra.Command {
	var (
		asJSON bool
		top    int
		active time.Duration
	)
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show what each query saves or loses, in all processes together",
		Long: `Show what each query saves or loses, in all processes together.

Each process that tracks a database writes its accounts to Redis every 5 seconds
while they change, and when it closes. They stay there for a day. The report adds
them up, and lists first the queries that lose most, each with what would help.
It shows no argument of a query and no value of a row.`,
		Example: `  larder report
  larder report --active 10m   # after a deploy, without the processes that it replaced
  larder report --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if top < 1 {
				return errors.New("--top must be 1 or more")
			}
			if active <= 0 {
				return errors.New("--active must be a time above zero, such as 10m")
			}
			v, err := s.visit()
			if err != nil {
				return err
			}
			defer v.close()
			if _, err := v.requireLog(cmd.Context()); err != nil {
				return err
			}
			fleet, err := insight.ReadFleet(cmd.Context(), v.namespace.Store, addon.Of(v.local).Sealer(), active)
			if err != nil {
				return v.explain(err)
			}
			if fleet.Encrypted > 0 && fleet.Groups() == nil {
				return fmt.Errorf("the accounts are encrypted; %s", giveKeys)
			}
			report := fleetReport{v.namespace.Name, fleet}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.text(top, active))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, which has every query")
	cmd.Flags().IntVar(&top, "top", 20, "list this `NUMBER` of queries")
	cmd.Flags().DurationVar(&active, "active", store.AccountsKept, "count only the processes that were active within this `TIME`")
	return cmd
}

const giveKeys = "set LARDER_ENCRYPTION_KEYS to the application's Config.EncryptionKeys"

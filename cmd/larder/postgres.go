package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

func newPostgresCommand(s *settings) *cobra.Command {
	return newGroupCommand("postgres", "Track what loaders read by following PostgreSQL's WAL",
		newPostgresExplainCommand(s),
		newPostgresFollowCommand(s),
		newPostgresInstallCommand(s),
		newPostgresStatusCommand(s),
		newPostgresUninstallCommand(s),
	)
}

// A postgresAction is the work of a postgres command, once it is connected.
type postgresAction func(ctx context.Context, pool *pgxpool.Pool, out io.Writer) error

func (action postgresAction) runE(s *settings) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		pool, err := s.connectPool(cmd.Context())
		if err != nil {
			return err
		}
		defer pool.Close()
		return action(cmd.Context(), pool, cmd.OutOrStdout())
	}
}

// tableFlags choose tables, for install and uninstall alike.
type tableFlags struct {
	all, print bool
	tables     []string
}

func (f *tableFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.all, "all", false, "every table")
	flags.StringArrayVar(&f.tables, "table", nil, "a `TABLE` with its partitions, as SQL names it; may be repeated")
	flags.BoolVar(&f.print, "print", false, "print the SQL for a migration tool, and change nothing")
	cmd.MarkFlagsMutuallyExclusive("all", "table")
}

// printScript writes a plan's SQL, with what it passes over as comments.
func printScript(out io.Writer, plan pginstall.Plan) error {
	var text strings.Builder
	for _, line := range planNotes(plan) {
		text.WriteString("-- " + printable(line) + "\n")
	}
	_, err := io.WriteString(out, text.String()+cmp.Or(plan.Script(), "-- There is nothing to do.\n"))
	return err
}

func planNotes(plan pginstall.Plan) (lines []string) {
	for _, t := range plan.Tables {
		if t.Problem != "" {
			lines = append(lines, fmt.Sprintf("%s is not followed: %s.", t.Name, t.Problem))
		}
	}
	return append(lines, plan.Notes...)
}

func printLines(out io.Writer, lines ...string) error {
	for _, line := range lines {
		if _, err := fmt.Fprintln(out, printable(line)); err != nil {
			return err
		}
	}
	return nil
}

func newPostgresInstallCommand(s *settings) *cobra.Command {
	var flags tableFlags
	var onKey, full []string
	cmd := &cobra.Command{
		Use:   "install (--all | --table TABLE)",
		Short: "Publish tables, so that their changes can be followed",
		Long: `Add tables to Larder's publication, and set their replica identity to FULL.

Run it once, as a role that may make event triggers if you have one, and otherwise
as the tables' owner. New partitions, and with --all new tables, are then followed
with no command. It holds up other statements for 50 ms at a time; if it gives up
on a table that is in use, running it again finishes the job.`,
		Example: `  larder postgres install --all
  larder postgres install --all --on-key sessions --full documents
  larder postgres install --table articles --table users --print`,
		Args: cobra.NoArgs,
		RunE: postgresAction(func(ctx context.Context, pool *pgxpool.Pool, out io.Writer) error {
			opts := pginstall.Options{
				Tables: splitColumns(flags.tables...),
				OnKey:  splitColumns(onKey...),
				Full:   splitColumns(full...),
				DryRun: flags.print,
			}
			if !flags.all && opts.Tables == nil {
				opts.Tables = slices.Concat(opts.OnKey, opts.Full)
			}
			if !flags.all && opts.Tables == nil {
				return errNoTables
			}
			plan, err := pginstall.Install(ctx, pool, opts)
			if err != nil {
				return err
			}
			if flags.print {
				return printScript(out, plan)
			}
			report, err := readPostgresReport(ctx, pool)
			if err != nil {
				return err
			}
			lines := []string{
				fmt.Sprintf("Publication %s has %s.", pginstall.Publication, plural(report.followed(), "table")),
				"Upkeep is " + upkeepText[report.Upkeep] + ".",
			}
			lines = append(lines, planNotes(plan)...)
			for _, t := range report.Tables {
				if t.WritesFail {
					lines = append(lines, "On "+t.Name+", "+t.Problem+".")
				}
			}
			for _, problem := range report.Problems {
				lines = append(lines, "Before they can be followed: "+problem+".")
			}
			return printLines(out, lines...)
		}).runE(s),
	}
	flags.register(cmd)
	cmd.Flags().StringArrayVar(&onKey, "on-key", nil, "follow this `TABLE` by its key, for less WAL and coarser invalidation; may be repeated")
	cmd.Flags().StringArrayVar(&full, "full", nil, "log this `TABLE`'s old rows whole even if it holds large values; may be repeated")
	return cmd
}

var errNoTables = errors.New("name the tables with --table, or pass --all")

func newPostgresUninstallCommand(s *settings) *cobra.Command {
	var flags tableFlags
	cmd := &cobra.Command{
		Use:   "uninstall [--all | --table TABLE]",
		Short: "Stop publishing tables, and put back their replica identity",
		Long: `Take tables out of Larder's publication, and put back the replica identity that
each had. They stay out until they are installed again. Without --table, do that
for all, and drop Larder's event triggers, functions and publications.

Running applications go on, and stop caching what reads those tables.`,
		Args: cobra.NoArgs,
		RunE: postgresAction(func(ctx context.Context, pool *pgxpool.Pool, out io.Writer) error {
			plan, err := pginstall.Uninstall(ctx, pool, splitColumns(flags.tables...), flags.print)
			if err != nil {
				return err
			}
			if flags.print {
				return printScript(out, plan)
			}
			done := fmt.Sprintf("Put back %s.", plural(len(plan.Tables), "table"))
			if plan.Script() == "" {
				done = "Nothing was installed."
			}
			return printLines(out, append([]string{done}, plan.Notes...)...)
		}).runE(s),
	}
	flags.register(cmd)
	return cmd
}

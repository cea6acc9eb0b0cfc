package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// postgresReport is the output of --json.
type postgresReport struct {
	pginstall.State
	Server   pgfollow.Server  `json:"server"`
	Problems []string         `json:"problems"` // of the server's settings
	Groups   []pgfollow.Group `json:"groups"`
}

func readPostgresReport(ctx context.Context, pool *pgxpool.Pool) (r postgresReport, err error) {
	if r.State, err = pginstall.Read(ctx, pool); err != nil {
		return r, err
	}
	if r.Server, err = pgfollow.ReadServer(ctx, pool); err != nil {
		return r, err
	}
	r.Problems = []string{}
	for _, problem := range r.Server.Problems() {
		r.Problems = append(r.Problems, problem.Error())
	}
	r.Groups, err = pgfollow.ReadGroups(ctx, pool)
	return r, err
}

func (r postgresReport) followed() (n int) {
	for _, t := range r.Tables {
		if t.Followed {
			n++
		}
	}
	return n
}

func newPostgresStatusCommand(s *settings) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show which tables are followed, by whom, and the WAL that is held",
		Args:  cobra.NoArgs,
		RunE: postgresAction(func(ctx context.Context, pool *pgxpool.Pool, out io.Writer) error {
			report, err := readPostgresReport(ctx, pool)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(out, report)
			}
			return printLines(out, report.lines()...)
		}).runE(s),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// upkeepText says, after "Upkeep is", what looks after the installation.
var upkeepText = map[pginstall.Upkeep]string{
	pginstall.ByTrigger: "by event trigger, inside each migration",
	pginstall.ByLeader: "by the leader, so a migration can make writes fail until the leader has seen it; " +
		"a role that may make event triggers can close that gap by installing",
	pginstall.ByNobody: "missing, so a migration can make writes fail; run `larder postgres install` again",
}

func (r postgresReport) lines() (lines []string) {
	line := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("%-13s", label)+fmt.Sprintf(format, args...))
	}
	if r.Installed {
		line("Publication", "%s, with %d of %s", pginstall.Publication, r.followed(), plural(len(r.Tables), "table"))
		line("Upkeep", "%s", upkeepText[r.Upkeep])
	} else {
		line("Publication", "not installed; run `larder postgres install --all`")
	}
	for _, problem := range r.Problems {
		line("Problem", "%s", problem)
	}
	for _, g := range r.Groups {
		state := "no leader"
		if g.Led {
			state = fmt.Sprintf("a leader %v behind", g.Lag.Round(time.Millisecond))
		}
		if g.Standby {
			state += ", and a standby"
		}
		line("Followers", "%d in %s, with %s", g.Members, g.Name, state)
	}
	if len(r.Groups) == 0 {
		line("Followers", "none")
	}
	line("WAL held", "%d kB, by %s", r.Server.HeldWAL>>10, plural(r.Server.Slots, "slot"))
	for _, t := range r.Tables {
		switch {
		case t.WritesFail, t.Problem != "" && r.Installed:
			line("Table", "%s: %s", t.Name, t.Problem)
		case t.Followed && t.Full:
			line("Table", "%s: followed", t.Name)
		case t.Followed:
			line("Table", "%s: followed by its key", t.Name)
		}
	}
	return lines
}

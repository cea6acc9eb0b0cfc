package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// explanation is the output of --json.
type explanation struct {
	Stored  bool           `json:"stored"`
	Reason  string         `json:"reason,omitempty"` // why not
	Varies  string         `json:"varies,omitempty"` // why it lasts only CommitLag
	EndedBy []pgplan.Cause `json:"ended_by"`
	Notes   []string       `json:"notes"`
}

func newPostgresExplainCommand(s *settings) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain QUERY",
		Short: "Say which writes end a query's entry, or why it is not stored",
		Long: `Say which writes end a query's entry, or why it is not stored.

The query is planned and not run. Write its parameters as $1, $2, and connect as
the application's role. A QUERY of - is read from standard input.`,
		Example: `  larder postgres explain 'SELECT name FROM products WHERE id = $1'`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			sql := args[0]
			if sql == "-" {
				text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), pgplan.MaxText+1))
				if err != nil {
					return err
				}
				sql = strings.TrimPrefix(string(text), "\ufeff")
			}
			return postgresAction(func(ctx context.Context, pool *pgxpool.Pool, out io.Writer) error {
				e, err := explainQuery(ctx, pool, sql)
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(out, e)
				}
				return printLines(out, e.lines()...)
			}).runE(s)(cmd, args)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func explainQuery(ctx context.Context, pool *pgxpool.Pool, sql string) (explanation, error) {
	e := explanation{EndedBy: []pgplan.Cause{}, Notes: []string{}}
	statement := pgtext.Classify(sql)
	if statement.Several || !statement.Plannable {
		return e, errors.New("give one SELECT; nothing else is stored")
	}
	state, err := pginstall.Read(ctx, pool)
	if err != nil {
		return e, err
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return e, err
	}
	defer conn.Release()
	if _, err := conn.Conn().PgConn().Prepare(ctx, "", sql, nil); err != nil && len(sql) <= pgplan.MaxText {
		return e, fmt.Errorf("PostgreSQL refuses the query: %w", err)
	}
	plan, err := pgplan.Make(ctx, pgplan.Borrow(conn.Conn().PgConn(), time.Now().Add(time.Minute)), sql)
	if err != nil {
		return e, err
	}
	if plan.Unfollowable != "" {
		e.Reason = plan.Unfollowable
		return e, nil
	}
	e.Varies = plan.Varies
	if plan.PerSession != "" {
		e.Reason = plan.PerSession + "; in a loader whose key tells them apart, use larderpg.SessionInKey"
	}
	if plan.Varies != "" {
		e.Notes = append(e.Notes, "Its result can change with no write, since "+plan.Varies+
			". So it lasts CommitLag at most, unless its loader calls larder.SetTTL. A cached handle does not store it.")
	}
	e.Notes = append(e.Notes, plan.Notes()...)
	e.EndedBy = append(e.EndedBy, plan.Causes()...)
	for _, cause := range e.EndedBy {
		e.checkInstalled(cause, state.Tables)
	}
	e.Stored = e.Reason == ""
	return e, nil
}

func (e *explanation) checkInstalled(cause pgplan.Cause, tables []pginstall.Table) {
	for _, t := range tables {
		switch {
		case !slices.Contains(cause.Tables, t.OID):
		case !t.Followed:
			e.Reason = t.Name + " is not followed; `larder postgres status` says why, and `larder postgres install` adds it"
		case !t.Full:
			note := t.Name + " is followed by its key: an UPDATE counts whatever it changes, and in any row unless the query selects by that key."
			if !slices.Contains(e.Notes, note) {
				e.Notes = append(e.Notes, note)
			}
		}
	}
}

func (e explanation) lines() []string {
	lines := []string{"Stored. Its entry is ended by:"}
	if !e.Stored {
		if lines = []string{"Not stored: " + e.Reason + "."}; len(e.EndedBy) == 0 {
			return lines
		}
		lines = append(lines, "Otherwise its entry would be ended by:")
	}
	for _, cause := range e.EndedBy {
		rows, writes := "any row of "+cause.Table, "an INSERT or a DELETE"
		if cause.Rows != "" {
			rows = "rows of " + cause.Table + " " + cause.Rows
		}
		if cause.AllColumns {
			writes = "any write"
		} else if len(cause.Columns) > 0 {
			writes = "an INSERT, a DELETE, or an UPDATE that changes " + strings.Join(cause.Columns, ", ")
		}
		lines = append(lines, "  - in "+rows+": "+writes)
	}
	return append(append(lines, "  - a TRUNCATE or a change of schema of what it reads"), e.Notes...)
}

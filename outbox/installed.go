package outbox

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// An installedTrigger is a Trigger as the catalogs have it.
type installedTrigger struct {
	definition
	id       string
	table    table
	source   string // the body of its function
	problems []string
}

// readTriggers returns the triggers of every namespace. The copies on a table's
// children have a parent trigger or no argument, and are not listed.
func readTriggers(ctx context.Context, q querier) ([]installedTrigger, error) {
	const sql = `
		SELECT DISTINCT ON (tgrelid::regclass::text, proname)
		       tgrelid, substr(proname, length('record_') + 1), tgargs, prosrc, proowner::regrole::text,
		       coalesce(has_schema_privilege(proowner, pronamespace, 'USAGE') AND has_table_privilege(proowner,
		           (SELECT oid FROM pg_class WHERE relnamespace = pronamespace AND relname = 'pending'), 'INSERT'), false)
		  FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
		 WHERE pronamespace = to_regnamespace('larder_outbox') AND proname ~ '^record_[0-9a-f]+$'
		   AND tgnargs = 1 AND tgparentid = 0
		 ORDER BY tgrelid::regclass::text, proname`
	rows, err := queryAll[struct {
		Table    uint32
		ID       string
		Argument []byte
		Source   string
		Owner    string
		MayWrite bool
	}](ctx, q, sql)
	if err != nil {
		return nil, err
	}
	triggers := make([]installedTrigger, len(rows))
	for i, row := range rows {
		in := &triggers[i]
		in.id, in.source = row.ID, row.Source
		if in.table, err = readTable(ctx, q, row.Table); err != nil {
			return nil, err
		}
		if json.Unmarshal(bytes.TrimSuffix(row.Argument, []byte{0}), &in.definition) != nil || in.Format != format {
			return nil, setupErrorf("the triggers %s* on %s are not of format %d; upgrade Larder", triggerPrefix(in.id), in.table.sql, format)
		}
		if in.problems, err = in.findProblems(ctx, q); err != nil {
			return nil, err
		}
		if !row.MayWrite {
			in.problems = append(in.problems, fmt.Sprintf("writes fail, because role %s cannot insert into %s; grant it that", row.Owner, pendingTable))
		}
	}
	return triggers, nil
}

// findProblems says which writes the trigger misses or handles badly.
func (in *installedTrigger) findProblems(ctx context.Context, q querier) ([]string, error) {
	var problems []string
	for _, name := range in.allColumns() {
		c, ok := in.table.column(name)
		if !ok {
			problems = append(problems, fmt.Sprintf("column %q is gone, so writes invalidate whole caches; uninstall the trigger and install a new one", name))
		} else if !c.Matches && slices.Contains(in.refColumns(), name) {
			problems = append(problems, fmt.Sprintf("column %q now has type %s, whose text may not match a Go key; use another column", name, c.Type))
		}
	}
	if in.table.inFamily && !in.PerRow {
		return append(problems, "the table now has a parent or children, and writes that name those are missed; install again"), nil
	}

	const sql = `
		WITH RECURSIVE family (oid) AS (
		    SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
		SELECT suffix, coalesce(tgenabled::text, ''), min(c.oid::regclass::text), count(*)
		  FROM family JOIN pg_class c USING (oid) CROSS JOIN unnest($3::text[]) suffix
		  LEFT JOIN pg_trigger ON tgrelid = c.oid AND tgname = $2::text || suffix
		 WHERE tgenabled IS DISTINCT FROM 'A' AND (relkind, suffix) <> ('f', 'truncate')
		 GROUP BY 1, 2 ORDER BY 1, 2`
	faults, err := queryAll[struct {
		Suffix, Enabled, Table string
		Tables                 int
	}](ctx, q, sql, in.table.oid, triggerPrefix(in.id), mapped(events(in.PerRow), func(e event) string { return e.Suffix }))
	for _, fault := range faults {
		state := "disabled"
		switch fault.Enabled {
		case "":
			state = "missing"
		case "O":
			state = "skipped when session_replication_role is replica"
		}
		where := fault.Table
		if fault.Tables > 1 {
			where += fmt.Sprintf(" and %d more", fault.Tables-1)
		}
		problems = append(problems, fmt.Sprintf("the %s trigger on %s is %s; install again", fault.Suffix, where, state))
	}
	return problems, err
}

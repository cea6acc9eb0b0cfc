package pginstall

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A namedTable is one that the user named. It may be partitioned.
type namedTable struct {
	oid       uint32
	tree      []uint32 // itself, its partitions and its children
	ancestors []uint32
}

// resolve finds tables by the session's own search_path.
func resolve(ctx context.Context, db DB, names []string) (tables []namedTable, err error) {
	const sql = `
		SELECT c.oid,
		       ARRAY(WITH RECURSIVE tree (oid) AS (
		                 SELECT c.oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN tree ON inhparent = tree.oid)
		             SELECT oid FROM tree),
		       ARRAY(WITH RECURSIVE line (oid) AS (
		                 SELECT c.oid UNION SELECT inhparent FROM pg_catalog.pg_inherits JOIN line ON inhrelid = line.oid)
		             SELECT oid FROM line WHERE oid <> c.oid)
		  FROM pg_catalog.pg_class c
		 WHERE c.oid = pg_catalog.to_regclass($1)::oid AND relkind IN ('r', 'p') AND relpersistence <> 't' AND c.oid >= 16384`
	if len(names) == 0 {
		return nil, nil
	}
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL jit = off"}, func(tx pgx.Tx) error {
		for _, name := range names {
			var t namedTable
			err := tx.QueryRow(ctx, sql, unprepared, strings.TrimSpace(name)).Scan(&t.oid, &t.tree, &t.ancestors)
			if errors.Is(err, pgx.ErrNoRows) {
				return fmt.Errorf("there is no table %q; write it as SQL does, with its schema if needed, and name a view's tables instead of the view", name)
			}
			if err != nil {
				return fmt.Errorf("table %q: %w", name, err)
			}
			tables = append(tables, t)
		}
		return nil
	})
	return tables, err
}

// membersOf returns the OIDs of tables, their partitions and their children.
func membersOf(tables []namedTable) map[uint32]bool {
	oids := map[uint32]bool{}
	for _, t := range tables {
		for _, oid := range t.tree {
			oids[oid] = true
		}
	}
	return oids
}

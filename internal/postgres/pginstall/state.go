package pginstall

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// An identity is a value of pg_class.relreplident.
type identity string

const (
	byPrimaryKey identity = "d"
	byIndex      identity = "i"
	byWholeRow   identity = "f"
	byNothing    identity = "n"
)

// clause returns the SQL that sets an identity.
func (id identity) clause(table, index string) string {
	words := map[identity]string{byPrimaryKey: "DEFAULT", byIndex: "USING INDEX " + index, byWholeRow: "FULL", byNothing: "NOTHING"}
	return "ALTER TABLE ONLY " + table + " REPLICA IDENTITY " + words[id]
}

// A Table is one that holds rows: a plain table or a partition.
type Table struct {
	OID      uint32 `json:"-"`
	Name     string `json:"name"` // with its schema, quoted where SQL needs that
	Followed bool   `json:"followed"`
	Full     bool   `json:"full"` // its old rows are logged whole

	// Problem says why it is not followed, or why its writes fail.
	Problem string `json:"problem,omitempty"`

	// WritesFail says that, as it is published, PostgreSQL refuses UPDATE and DELETE.
	WritesFail bool `json:"writes_fail"`

	// ToastBytes is the size of its large values, which Full logs again at each UPDATE.
	ToastBytes int64 `json:"toast_bytes"`

	identity identity
	index    string   // the index of byIndex, if it exists
	indexes  []string // all that could be one

	primaryKey, unlogged, owned, published, filtered bool

	// Since PostgreSQL 18, an identity's generated columns must be published.
	storedColumn, virtualColumn bool

	publishedElsewhere, columnListElsewhere bool
}

// State is what a database has installed.
type State struct {
	Installed bool    `json:"installed"`
	Tables    []Table `json:"tables"`

	version          int
	whole, generated bool // the publication sends every kind of change; and stored generated columns
	comment          string
	record           record
}

// FollowedSQL selects the OIDs of the tables whose every change is published.
const FollowedSQL = `
	SELECT r.prrelid FROM pg_catalog.pg_publication_rel r
	  JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid
	  JOIN pg_catalog.pg_class c ON c.oid = r.prrelid
	 WHERE p.pubname = '` + Publication + `' AND ` + wholePublication + `
	   AND r.prqual IS NULL AND r.prattrs IS NULL AND c.relkind = 'r' AND c.relpersistence = 'p'`

const wholePublication = "p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND NOT p.pubviaroot"

const publicationSQL = `
	SELECT current_setting('server_version_num')::int, p.oid IS NOT NULL, coalesce(` + wholePublication + `, false),
	       coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false), coalesce(obj_description(p.oid, 'pg_publication'), '')
	  FROM (SELECT) one LEFT JOIN pg_publication p ON p.pubname = '` + Publication + `'`

const tablesSQL = `
	WITH elsewhere AS MATERIALIZED (
	    SELECT t.relid FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
	     WHERE p.pubname <> '` + Publication + `' AND (p.pubupdate OR p.pubdelete))
	SELECT c.oid, format('%I.%I', n.nspname, c.relname), c.oid IN (` + FollowedSQL + `),
	       coalesce(pg_relation_size(c.reltoastrelid), 0),
	       c.relreplident::text, coalesce(i.identity, ''), i.names, coalesce(i.primary_key, false),
	       c.relpersistence <> 'p', pg_has_role(c.relowner, 'USAGE'),
	       r.oid IS NOT NULL, r.prqual IS NOT NULL OR r.prattrs IS NOT NULL,
	       EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped),
	       EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped),
	       c.oid IN (SELECT relid FROM elsewhere),
	       EXISTS (SELECT FROM pg_publication_rel o WHERE o.prattrs IS NOT NULL AND o.oid IS DISTINCT FROM r.oid
	                  AND (o.prrelid = c.oid OR o.prrelid IN (SELECT pg_partition_ancestors(c.oid))))
	  FROM pg_class c
	  JOIN pg_namespace n ON n.oid = c.relnamespace
	  LEFT JOIN pg_publication_rel r ON r.prrelid = c.oid
	       AND r.prpubid = (SELECT oid FROM pg_publication WHERE pubname = '` + Publication + `'),
	       LATERAL (SELECT max(quote_ident(x.relname)) FILTER (WHERE indisreplident) AS identity,
	                       array_agg(quote_ident(x.relname)) AS names, bool_or(indisprimary) AS primary_key
	                  FROM pg_index JOIN pg_class x ON x.oid = indexrelid
	                 WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate) i
	 WHERE c.relkind = 'r' AND c.relpersistence <> 't' AND c.oid >= 16384 AND n.nspname <> 'information_schema'
	 ORDER BY 2`

// Read returns the state of a database.
func Read(ctx context.Context, db DB) (state State, err error) {
	err = transact(ctx, db, func(tx pgx.Tx) (err error) {
		state, err = read(ctx, tx)
		return err
	})
	return state, err
}

// ErrNotInstalled is returned by Check.
var ErrNotInstalled = errors.New("the database has no publication " + Publication + "; run `larder postgres install --all`")

// A Querier is a connection, a pool or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// Check returns as problem what keeps this release from following the publication.
func Check(ctx context.Context, q Querier) (problem, err error) {
	s, err := readPublication(ctx, q)
	if err != nil {
		return nil, err
	}
	if !s.Installed {
		return ErrNotInstalled, nil
	}
	_, problem = parseRecord(s.comment)
	return problem, nil
}

func readPublication(ctx context.Context, q Querier) (s State, err error) {
	err = q.QueryRow(ctx, publicationSQL, unprepared).Scan(&s.version, &s.Installed, &s.whole, &s.generated, &s.comment)
	return s, err
}

func read(ctx context.Context, tx pgx.Tx) (State, error) {
	s, err := readPublication(ctx, tx)
	if err != nil {
		return s, err
	}
	if s.version < 15_00_00 {
		return s, errors.New("tracking needs PostgreSQL 15 or later")
	}
	if s.record, err = parseRecord(s.comment); err != nil {
		return s, err
	}
	rows, _ := tx.Query(ctx, tablesSQL, unprepared) // CollectRows returns the error
	s.Tables, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (t Table, err error) {
		err = row.Scan(&t.OID, &t.Name, &t.Followed, &t.ToastBytes, &t.identity, &t.index, &t.indexes, &t.primaryKey,
			&t.unlogged, &t.owned, &t.published, &t.filtered, &t.storedColumn, &t.virtualColumn,
			&t.publishedElsewhere, &t.columnListElsewhere)
		if s.version < 18_00_00 {
			t.storedColumn = false
		}
		t.Full = t.identity == byWholeRow
		s.judge(&t)
		return t, err
	})
	s.Tables = withoutOwn(s.Tables)
	return s, err
}

// withoutOwn leaves out the tables of Larder's outbox and locks.
func withoutOwn(tables []Table) []Table {
	kept := []Table{}
	for _, t := range tables {
		if t.published || !strings.HasPrefix(t.Name, "larder_outbox.") && !strings.HasPrefix(t.Name, "larder_lock.") {
			kept = append(kept, t)
		}
	}
	return kept
}

// judge sets a table's Problem and WritesFail.
func (s State) judge(t *Table) {
	const mend = "; `larder postgres install --all` mends that"
	switch {
	case t.published && !t.Full && !t.hasKey():
		t.WritesFail, t.Problem = true, "UPDATE and DELETE fail, since it has no replica identity"+mend
	case t.published && t.Full && (t.virtualColumn || t.storedColumn && !s.generated):
		t.WritesFail, t.Problem = true, "UPDATE and DELETE fail, since its replica identity has a generated column that is not published"+mend
	case t.Followed:
	case t.published:
		t.Problem = "the publication leaves out some of its changes" + mend
	default:
		if _, err := t.choose(false); err != nil {
			t.Problem = err.Error()
		} else {
			t.Problem = "it is not installed"
		}
	}
}

func (t Table) hasKey() bool {
	return t.identity == byPrimaryKey && t.primaryKey || t.identity == byIndex && t.index != ""
}

// whyNotFull says what would fail with the whole row as identity, or returns "".
func (t Table) whyNotFull() string {
	switch {
	case t.virtualColumn:
		return "it has a virtual generated column"
	case t.storedColumn && t.publishedElsewhere:
		return "it has a generated column and is in another publication"
	case t.columnListElsewhere:
		return "another publication has a column list for it"
	}
	return ""
}

// choose returns the identity under which the table stays writable once it is published.
func (t Table) choose(onKey bool) (identity, error) {
	switch why := t.whyNotFull(); {
	case t.unlogged:
		return "", errors.New("it is unlogged, so its changes are not in the WAL")
	case why == "" && !onKey:
		return byWholeRow, nil
	case t.hasKey():
		return t.identity, nil
	case t.primaryKey:
		return byPrimaryKey, nil
	case why == "":
		return "", errors.New("it has no primary key to be left on")
	default:
		return "", fmt.Errorf("%s, and has no primary key, so publishing it would make UPDATE fail", why)
	}
}

// resolve returns the OIDs of the named tables, their partitions and their children.
func resolve(ctx context.Context, tx pgx.Tx, names []string) (map[uint32]bool, error) {
	const sql = `
		WITH RECURSIVE tree (oid) AS (
		    SELECT oid FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p') AND relpersistence <> 't' AND oid >= 16384
		  UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
		SELECT array_agg(oid) FROM tree`
	oids := map[uint32]bool{}
	for _, name := range names {
		var found []uint32
		if err := tx.QueryRow(ctx, sql, unprepared, strings.TrimSpace(name)).Scan(&found); err != nil {
			return nil, fmt.Errorf("table %q: %w", name, err)
		}
		if found == nil {
			return nil, fmt.Errorf("there is no table %q; write it as SQL does, with its schema if needed, and name a view's tables instead of the view", name)
		}
		for _, oid := range found {
			oids[oid] = true
		}
	}
	return oids, nil
}

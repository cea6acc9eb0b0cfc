package pginstall

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A finding is a row of sql/survey.sql: how a table stands, and what should change.
type finding struct {
	oid      uint32
	name     string
	owned    bool
	full     bool
	followed bool // every change of it is published

	published bool
	marked    bool // fullPublication lists it
	madeFull  bool // Larder set its present FULL
	hasKey    bool // it has one that every publication accepts

	failure string // why PostgreSQL refuses its writes now
	forKey  string // why it should be on its key
	refusal string // why it cannot be followed

	needsWork      bool
	publish, mark  bool   // what published and marked should be
	nextFull       bool   // what full should be
	alterIdentity  string // the statement that changes its identity
	cannotGoBack   bool   // another publication needs the identity that Larder gave it
	worthMeasuring bool   // it would go on its key if it held large values

	toastBytes int64 // 0 while the table is locked
}

// A survey says what to assume about the tables.
type survey struct {
	record     record
	large      []uint32
	installing []uint32 // their own replica identity may be replaced
	role       string   // that would make the changes
}

// findingsSQL surveys every table. Reading a table's size waits for an exclusive lock, so it passes over those that have one.
var findingsSQL = `
	SELECT s.oid, name, owned, identity = 'f', s.oid IN (` + FollowedSQL + `), published, marked, made_full, has_key,
	       coalesce(failure, ''), coalesce(for_key, ''), coalesce(refusal, ''),
	       needs_work, publish, mark, next_identity = 'f', coalesce(alter_identity, ''), coalesce(cannot_go_back, false), coalesce(worth_measuring, false),
	       CASE WHEN toast = 0 OR ARRAY[s.oid, toast] && ARRAY(SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation')
	            THEN 0 ELSE coalesce(pg_relation_size(toast), 0) END
	  FROM (` + strings.NewReplacer(
	"unnest($1)", "(SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384)",
	"$2", "$1::jsonb", "$3", "$2::oid[]", "$4", "$3::oid[]", "$5", "$4::name",
).Replace(surveySQL) + `) s ORDER BY name`

// run returns a finding for each table but those of Larder's outbox and locks.
func (s survey) run(ctx context.Context, tx pgx.Tx) (findings []finding, err error) {
	text, _ := json.Marshal(s.record) // numbers and strings cannot fail
	rows, _ := tx.Query(ctx, findingsSQL, unprepared, string(text), oidArray(s.large), oidArray(s.installing), s.role)
	var f finding
	_, err = pgx.ForEachRow(rows, []any{
		&f.oid, &f.name, &f.owned, &f.full, &f.followed, &f.published, &f.marked, &f.madeFull, &f.hasKey,
		&f.failure, &f.forKey, &f.refusal,
		&f.needsWork, &f.publish, &f.mark, &f.nextFull, &f.alterIdentity, &f.cannotGoBack, &f.worthMeasuring, &f.toastBytes,
	}, func() error {
		if f.published || f.needsWork || !strings.HasPrefix(f.name, "larder_outbox.") && !strings.HasPrefix(f.name, "larder_lock.") {
			findings = append(findings, f)
		}
		return nil
	})
	return findings, err
}

// largeValue is the stored size from which sql/measure.sql calls a value large.
const largeValue = 100_000

func (f finding) mayBeLarge() bool { return f.worthMeasuring && f.toastBytes >= largeValue }

// isLarge reports whether a table holds large values. One that is locked, or may not be read, does not count.
func isLarge(ctx context.Context, tx pgx.Tx, table uint32) (large bool, err error) {
	err = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		var query string
		err := tx.QueryRow(ctx, "SELECT coalesce(("+measureSQL+"), 'SELECT false')", unprepared, table).Scan(&query)
		if err != nil {
			return err
		}
		return tx.QueryRow(ctx, query, unprepared).Scan(&large)
	})
	if state := sqlState(err); state == lockNotAvailable || state == insufficientPrivilege {
		return false, nil
	}
	return large, err
}

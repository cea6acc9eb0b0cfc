package pginstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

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

	// ToastBytes is the size of the values that it stores out of line, which Full logs again at each UPDATE.
	ToastBytes int64 `json:"toast_bytes"`
}

// Upkeep says what looks after an installation when the schema changes.
type Upkeep string

// The kinds of Upkeep.
const (
	ByTrigger Upkeep = "trigger" // inside each migration
	ByLeader  Upkeep = "leader"  // soon after it, by Maintain
	ByNobody  Upkeep = "none"    // the installation lacks the functions, or another role owns them
)

// State is what a database has installed.
type State struct {
	Installed bool    `json:"installed"`
	All       bool    `json:"all"` // new tables are followed too
	Upkeep    Upkeep  `json:"upkeep"`
	Tables    []Table `json:"tables"`
}

// FollowedSQL selects the OIDs of the tables whose every change is published.
const FollowedSQL = `
	SELECT r.prrelid FROM pg_catalog.pg_publication_rel r
	  JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid
	  JOIN pg_catalog.pg_class c ON c.oid = r.prrelid
	 WHERE p.pubname = '` + Publication + `' AND ` + wholePublication + `
	   AND r.prqual IS NULL AND r.prattrs IS NULL AND c.relkind = 'r' AND c.relpersistence = 'p'`

const wholePublication = "p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND NOT p.pubviaroot"

// An installation is what a database has, apart from its tables.
type installation struct {
	version   int
	published bool // the publication exists
	whole     bool // it sends every kind of change, and stored generated columns
	leftovers bool // fullPublication or the schema exists
	upkeep    Upkeep
	comment   string

	user  string // the role that is asking
	owner string // of the publication, or user if there is none
	mine  bool   // user has the owner's rights

	format int
	record record
}

const installationSQL = `
	SELECT current_setting('server_version_num')::int, p.oid IS NOT NULL,
	       coalesce(` + wholePublication + ` AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's', false),
	       marks OR to_regnamespace('larder_tracking') IS NOT NULL,
	       CASE WHEN NOT marks OR NOT EXISTS (
	                 SELECT FROM pg_proc WHERE proname = 'maintain' AND pronamespace = to_regnamespace('larder_tracking')
	                    AND prosecdef AND proowner = p.pubowner) THEN 'none'
	            WHEN (` + HasTriggerSQL + `) THEN 'trigger' ELSE 'leader' END,
	       coalesce(obj_description(p.oid, 'pg_publication'), ''),
	       current_user::text, coalesce(pg_get_userbyid(p.pubowner), current_user)::text, coalesce(pg_has_role(p.pubowner, 'USAGE'), true)
	  FROM (SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = '` + fullPublication + `') AS marks) one
	  LEFT JOIN pg_publication p ON p.pubname = '` + Publication + `'`

// readObjects returns an installation without its record.
func readObjects(ctx context.Context, q Querier) (in installation, err error) {
	err = q.QueryRow(ctx, installationSQL, unprepared).
		Scan(&in.version, &in.published, &in.whole, &in.leftovers, &in.upkeep, &in.comment, &in.user, &in.owner, &in.mine)
	return in, err
}

// inspect calls fn with the installation, in a transaction that waits only briefly for any lock.
// It starts again if a table was locked just after the survey had found it free.
func inspect(ctx context.Context, db DB, fn func(pgx.Tx, installation) error) error {
	err := inspectOnce(ctx, db, fn)
	if sqlState(err) == lockNotAvailable {
		return inspectOnce(ctx, db, fn)
	}
	return err
}

func inspectOnce(ctx context.Context, db DB, fn func(pgx.Tx, installation) error) error {
	return transact(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; SET LOCAL standard_conforming_strings = on", stall.Milliseconds())); err != nil {
			return err
		}
		in, err := readObjects(ctx, tx)
		if err != nil {
			return err
		}
		if in.version < 15_00_00 {
			return errors.New("tracking needs PostgreSQL 15 or later")
		}
		in.format, err = parseFormat(in.comment)
		if err != nil {
			return err
		}
		in.record, err = readRecord(ctx, tx)
		if err != nil {
			return err
		}
		return fn(tx, in)
	})
}

// Read returns the state of a database.
func Read(ctx context.Context, db DB) (state State, err error) {
	err = inspect(ctx, db, func(tx pgx.Tx, in installation) error {
		findings, err := survey{record: in.record, role: in.owner}.run(ctx, tx)
		state = State{Installed: in.published, All: in.record.All, Upkeep: in.upkeep, Tables: []Table{}}
		for _, f := range findings {
			state.Tables = append(state.Tables, f.now())
		}
		return err
	})
	return state, err
}

// now returns the table as it stands.
func (f finding) now() Table {
	const mend = "; running `larder postgres install` again mends that"
	t := Table{OID: f.oid, Name: f.name, Followed: f.followed, Full: f.full, WritesFail: f.failure != "", ToastBytes: f.toastBytes}
	switch {
	case t.WritesFail && f.needsWork && (f.publish || !f.madeFull && !f.full):
		t.Problem = "UPDATE and DELETE fail, since " + f.failure + mend
	case t.WritesFail:
		t.Problem = "UPDATE and DELETE fail, since " + f.failure
	case f.followed:
	case f.published:
		t.Problem = "the publication leaves out some of its changes" + mend
	default:
		t.Problem = cmp.Or(f.refusal, "it is not in the publication yet"+mend)
	}
	return t
}

// ErrNotInstalled is returned by Check.
var ErrNotInstalled = errors.New("the database has no publication " + Publication + "; run `larder postgres install --all`")

// Check returns as problem what keeps this release from following the publication.
func Check(ctx context.Context, q Querier) (problem, err error) {
	in, err := readObjects(ctx, q)
	if err != nil {
		return nil, err
	}
	if !in.published {
		return ErrNotInstalled, nil
	}
	_, problem = parseFormat(in.comment)
	return problem, nil
}

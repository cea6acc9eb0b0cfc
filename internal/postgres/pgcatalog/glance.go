package pgcatalog

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

const (
	// tripDelay is how long after a commit became visible the tripwire is still checked.
	tripDelay = time.Second

	// rereadAfter is when the catalogs are read in a busy database although nothing has
	// suggested a change. A superuser can make one that fires no trigger.
	rereadAfter = time.Minute
)

// signs are what a glance reads, apart from the tripwire.
type signs struct {
	hash     int64
	triggers string // the versions of the database's event triggers; "" if Larder's is not at work
}

func signsSQL(parts string) string {
	return `SELECT (` + hashOf(parts) + `),
		CASE WHEN (` + pginstall.HasTriggerSQL + `) THEN (SELECT string_agg(xmin::text, ' ' ORDER BY oid) FROM pg_event_trigger) ELSE '' END,
		pg_snapshot_xmin(pg_current_snapshot())::text::int8`
}

var (
	// With the trigger, only roles can change unannounced.
	announcedSignsSQL = signsSQL(roleParts)

	// Without it, the tripwire stands for the relations that exist, and this finds new ones.
	unannouncedSignsSQL = signsSQL(roleParts + " UNION ALL " + definitionParts + `
		UNION ALL SELECT 'relation', 0, concat(count(*), ' ', sum(oid::int8)) FROM (` + ownRelationsSQL + `) r
		UNION ALL SELECT 'publication', oid, xmin::text FROM pg_publication
		UNION ALL SELECT 'publication', pnpubid, xmin::text FROM pg_publication_namespace`)
)

// readSigns sends a batch with the statement that reads the signs added to it.
//
// The trigger is relied on only once every transaction that was open when it was first seen
// has ended. Otherwise:
//
//	migration: replaces a function    install: makes the trigger    here: relies on it    migration: commits
func (w *Watcher) readSigns(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) (now signs, err error) {
	sql := unannouncedSignsSQL
	if w.announced {
		sql = announcedSignsSQL
	}
	var oldestOpen int64
	batch.Queue(sql).QueryRow(func(row pgx.Row) error { return row.Scan(&now.hash, &now.triggers, &oldestOpen) })
	if err := conn.SendBatch(ctx, batch).Close(); err != nil {
		return now, err
	}
	if now.triggers != w.triggers {
		w.triggers, w.announced = now.triggers, false
		return now, conn.QueryRow(ctx, "SELECT pg_current_xact_id()::text::int8").Scan(&w.triggersSeen)
	}
	w.announced = now.triggers != "" && oldestOpen > w.triggersSeen
	return now, nil
}

// Announced reports whether, as of the last Glance or Look, each later change of schema
// but one to a role writes a [pginstall.SchemaMessage] to the WAL. The caller must then call
// Look after each such message, once its transaction is visible.
func (w *Watcher) Announced() bool { return w.announced }

// Glance is Look, but reads the catalogs only if there is a sign of a change. committed
// says that a transaction may have ended since the last call.
func (w *Watcher) Glance(ctx context.Context, conn *pgx.Conn, committed bool) (Change, error) {
	if committed {
		w.lastCommit = time.Now()
	}
	suspect := w.suspect || w.lastCommit.After(w.lastLook) && time.Since(w.lastLook) > rereadAfter
	if !suspect && time.Since(w.lastCommit) < tripDelay {
		var batch pgx.Batch
		w.tripwire.check(&batch, &suspect)
		now := w.signs
		var err error
		if committed {
			now, err = w.readSigns(ctx, conn, &batch)
		} else {
			err = conn.SendBatch(ctx, &batch).Close()
		}
		if err != nil {
			return Change{}, err
		}
		suspect = suspect || now != w.signs
	}
	if !suspect {
		return Change{}, nil
	}
	return w.Look(ctx, conn)
}

// Use notes that entries read a table.
func (w *Watcher) Use(table uint32) {
	if w.used == nil {
		w.used = map[uint32]bool{}
	}
	if !w.used[table] {
		w.used[table], w.usedNames = true, nil
	}
}

// GlanceAtRelations is Glance for the changes that can send a write to another table than
// the one that an entry read: to a relation, or a new relation with the name of one in use.
// Its cost follows the number of tables in use, so it can be called for each write.
func (w *Watcher) GlanceAtRelations(ctx context.Context, conn *pgx.Conn) (Change, error) {
	if w.usedNames == nil {
		if err := w.findUsedNames(ctx, conn); err != nil {
			return Change{}, err
		}
	}
	suspect := w.suspect
	var batch pgx.Batch
	w.tripwire.check(&batch, &suspect)
	var bearers int
	batch.Queue("SELECT count(*) FROM ("+ownRelationsSQL+" AND relname = ANY ($1::name[])) r", w.usedNames.names).
		QueryRow(func(row pgx.Row) error { return row.Scan(&bearers) })
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return Change{}, err
	}
	if !suspect && bearers == w.usedNames.bearers {
		return Change{}, nil
	}
	return w.Look(ctx, conn)
}

// usedNames are those by which a query can reach a table in use.
type usedNames struct {
	names   []string
	bearers int // how many relations had one of them in the last reading
}

func (w *Watcher) findUsedNames(ctx context.Context, conn *pgx.Conn) error {
	const sql = `
		WITH RECURSIVE above (oid) AS (
		    SELECT unnest($1::oid[])
		    UNION SELECT next FROM above, LATERAL (
		        SELECT inhparent FROM pg_inherits WHERE inhrelid = above.oid
		        UNION ALL SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
		                   WHERE refclassid = 'pg_class'::regclass AND refobjid = above.oid) parent (next))
		SELECT ARRAY(SELECT oid FROM above)`
	var above []uint32
	if err := conn.QueryRow(ctx, sql, slices.Collect(maps.Keys(w.used))).Scan(&above); err != nil {
		return err
	}
	names := map[string]bool{}
	for _, oid := range above {
		names[w.objects[objectID{relation, oid}].name] = true
	}
	w.usedNames = &usedNames{names: slices.Collect(maps.Keys(names))}
	for id, o := range w.objects {
		if id.kind == relation && names[o.name] {
			w.usedNames.bearers++
		}
	}
	return nil
}

// Package pgcatalog notices changes of schema, and says which entries they can affect.
//
// What changed always comes from comparing two readings of PostgreSQL's catalogs (sql.go,
// compare.go). A reading takes longer with every table and column, so one is made only on
// a sign of a change (glance.go):
//
//   - The event trigger, where there is one, has written a message to the WAL.
//   - The server has told this session that a relation has changed (tripwire.go).
//   - The hash of the small catalogs differs: those of roles and, without the trigger, those
//     of functions, types and the like, and the list of relations.
//
// Invariant: the signs are noted before the reading that they stand for. So a change is
// either in that reading or leaves a sign for the next glance. A false sign costs a reading
// and ends nothing, which is why it does no harm that any role can write the trigger's message.
//
// Temporary objects are in no reading and leave no sign.
package pgcatalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Watcher remembers the last reading. The zero Watcher has made none, and its first call
// must be Look. Every call must be given the same connection.
type Watcher struct {
	objects  reading
	hash     int64 // of the objects' parts, and of other publications'
	lastLook time.Time
	writers  writers

	tripwire   tripwire
	signs      signs
	suspect    bool // the signs may not stand for all of the last reading
	lastCommit time.Time

	triggers     string // as signs.triggers, when last read
	triggersSeen int64  // a transaction id from after they were first read so
	announced    bool

	used      map[uint32]bool
	usedNames *usedNames // nil until it has been worked out for this reading
}

var hashSQL = hashOf(objectParts + " UNION ALL " + otherPublicationParts)

// Look reads the catalogs and returns what has changed. On the first reading, nothing has.
func (w *Watcher) Look(ctx context.Context, conn *pgx.Conn) (change Change, err error) {
	w.suspect, w.lastLook = true, time.Now()
	if err := w.noteSigns(ctx, conn); err != nil {
		return change, err
	}
	var hash int64
	if err := conn.QueryRow(ctx, hashSQL).Scan(&hash); err != nil {
		return change, err
	}
	if hash != w.hash {
		next, err := read(ctx, conn)
		if err != nil {
			return change, err
		}
		if err := w.noteWriters(ctx, conn, next); err != nil {
			return change, err
		}
		if w.objects != nil {
			change = compare(w.objects, next)
		}
		w.hash, w.objects, w.usedNames = hash, next, nil
	}
	w.suspect = w.hasUnwatched()
	return change, nil
}

func (w *Watcher) noteSigns(ctx context.Context, conn *pgx.Conn) (err error) {
	if w.signs, err = w.readSigns(ctx, conn, new(pgx.Batch)); err != nil {
		return err
	}
	var relations []uint32
	if err := conn.QueryRow(ctx, "SELECT ARRAY("+ownRelationsSQL+" ORDER BY 1)").Scan(&relations); err != nil {
		return err
	}
	return w.tripwire.set(ctx, conn, relations)
}

// hasUnwatched reports whether a relation was created between the setting of the tripwire and the reading.
func (w *Watcher) hasUnwatched() bool {
	for id := range w.objects {
		if id.kind == relation && !w.tripwire.watches(id.oid) {
			return true
		}
	}
	return false
}

func read(ctx context.Context, conn *pgx.Conn) (reading, error) {
	objects := reading{}
	var id objectID
	var o object
	fields := []any{
		&id.kind, &id.oid, &o.hash, &o.name, &o.schema, &o.related,
		&o.builtInName, &o.grants, &o.followed, &o.isType, &o.open, &o.attached, &o.implied,
	}
	rows, _ := conn.Query(ctx, objectsSQL) // ForEachRow returns the error
	_, err := pgx.ForEachRow(rows, fields, func() error {
		objects[id] = o
		o = object{}
		return nil
	})
	return objects, err
}

// Version changes with the catalogs, also where no entry is affected, as by another publication.
func (w *Watcher) Version() int64 { return w.hash }

// Digest identifies the reading. Watchers that have read the same schema agree on it.
func (w *Watcher) Digest() (digest int64, settled bool) {
	for _, o := range w.objects {
		digest += o.hash
	}
	return digest, len(w.writers) == 0
}

package pgfollow

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/postgres/pgcatalog"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A watcher makes barriers, and finds the changes of schema that come before each.
type watcher struct {
	*leader
	conn    *pgx.Conn
	catalog pgcatalog.Watcher
	digest  int64 // as progress.Catalog

	snapshot string // at the last barrier
	lsn      pglogrepl.LSN
}

func (w *watcher) watch(ctx context.Context) error {
	ticker := time.NewTicker(w.tick())
	defer ticker.Stop()
	for checked := time.Now(); ; {
		if err := w.round(ctx); err != nil {
			return err
		}
		if time.Since(checked) > w.cfg.Patience/10 {
			if err := w.checkHeldWAL(ctx, w.conn); err != nil {
				return err
			}
			checked = time.Now()
		}
		select {
		case <-ticker.C:
		case <-w.toLook:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *watcher) round(ctx context.Context) error {
	b := barrier{began: time.Now()}
	var looks []look
	var behind time.Duration
	w.update(func() {
		looks, w.looks = w.looks, nil
		if len(w.barriers) > 0 {
			behind = b.began.Sub(w.barriers[0].began)
		}
	})
	if behind > w.maxBehind() {
		return fmt.Errorf("the stream is %v behind, so its slot is given up", behind.Round(time.Second))
	}
	if w.src.HasLog() {
		var err error
		b.instant, err = w.src.Now(ctx)
		b.inLog = err == nil
	}
	committed, err := w.locate(ctx, &b)
	if err != nil {
		return err
	}
	refs, err := w.readCatalog(ctx, committed)
	if err != nil {
		return fmt.Errorf("reading the catalog: %w", err)
	}
	for _, l := range looks {
		for _, shape := range l.shapes {
			if reason := w.catalog.Refusal(shape.Table); reason != "" {
				l.Refused[shape.Group()] = reason
			}
		}
		b.answers = append(b.answers, l.answer)
	}
	w.update(func() {
		w.batch.refs, w.batch.catalog = append(w.batch.refs, refs...), w.digest
		w.barriers = append(w.barriers, b)
	})
	return nil
}

// locate sets a barrier's stamp and position, and reports whether any transaction
// has ended since the last one. If none has it writes nothing, so an idle database stays idle.
func (w *watcher) locate(ctx context.Context, b *barrier) (committed bool, err error) {
	// The statement's time comes first, then its snapshot, and then the positions.
	const sql = `SELECT (extract(epoch FROM statement_timestamp()) * 1e6)::int8, pg_current_snapshot()::text,
		pg_current_wal_insert_lsn()::text, pg_current_wal_flush_lsn()::text, current_setting('synchronous_standby_names')`
	var snapshot, synchronous string
	var end, flushed pglogrepl.LSN
	if err := w.scan(ctx, w.conn, sql, nil, &b.stamp, &snapshot, &end, &flushed, &synchronous); err != nil {
		return false, err
	}
	if committed = snapshot != w.snapshot; committed {
		w.snapshot, w.lsn = snapshot, end
		// Only flushed WAL is streamed, and with synchronous_commit off a commit is visible
		// before that. This also covers an end that lies just past a page's header.
		if end > flushed {
			if err := w.exec(ctx, w.conn, emitSQL, w.group, ""); err != nil {
				return false, err
			}
		}
	}
	b.lsn = w.lsn
	return committed, checkSynchronousNames(synchronous)
}

// readCatalog returns the Refs for what has changed in the schema.
func (w *watcher) readCatalog(ctx context.Context, committed bool) (refs []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Patience)
	defer cancel()
	var change pgcatalog.Change
	if committed {
		if change, err = w.catalog.Look(ctx, w.conn); err != nil {
			return nil, err
		}
	}
	settled, err := w.catalog.Settle(ctx, w.conn)
	if err != nil || !change.Any && !settled {
		return nil, err
	}
	w.noteDigest()
	if change.All {
		return []string{w.src.All()}, nil
	}
	refs = []string{w.schemaRef}
	for _, oid := range change.Relations {
		refs = append(refs, w.src.Ref(pgshape.TableGroup(oid), ""))
	}
	return refs, nil
}

func (w *watcher) noteDigest() {
	var settled bool
	if w.digest, settled = w.catalog.Digest(); !settled {
		w.digest = 0
	}
}

// begin makes the first reading, and reports whether the schema is the one that the last leader knew.
func (w *watcher) begin(ctx context.Context, last int64) (same bool, err error) {
	if _, err := w.readCatalog(ctx, true); err != nil {
		return false, err
	}
	digest, _ := w.catalog.Digest()
	if same = digest == last; same {
		w.catalog.Trust()
	}
	w.noteDigest()
	return same, nil
}

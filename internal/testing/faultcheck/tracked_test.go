package faultcheck_test

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/larderpg"
)

// track returns a source whose reads and commits are tracked.
func (p part) track(ctx context.Context, client *larder.Client) (src source, stop func()) {
	pgfollow.MaxLease = p.CommitLag // see startDatabase
	tracker, err := larderpg.Open(ctx, client, p.Stream, larderpg.Config{CommitLag: p.CommitLag, NoWriteWait: !p.WriteWait})
	check(err)
	config, err := pgxpool.ParseConfig(p.Database + "&pool_max_conns=6")
	check(err)
	cached, err := tracker.NewPool(ctx, config)
	check(err)
	db := tracker.OpenDB(config.ConnConfig)
	db.SetMaxOpenConns(2)
	return source{pool: cached.Pool, cached: cached, db: db, process: p.Name, tracked: true, writeWait: p.WriteWait}, func() {
		cached.Close()
		check(db.Close())
		check(tracker.Close(context.Background()))
	}
}

// untilAnswered runs a statement until the database answers, so that its faults fail no read.
func untilAnswered(ctx context.Context, query func() ([]faultcheck.Row, error)) ([]faultcheck.Row, error) {
	for deadline := time.Now().Add(loadTimeout / 2); ; time.Sleep(20 * time.Millisecond) {
		found, err := query()
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return found, err
		}
	}
}

func queryRows(ctx context.Context, db interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
}, sql string, args ...any,
) ([]faultcheck.Row, error) {
	return untilAnswered(ctx, func() ([]faultcheck.Row, error) {
		rows, _ := db.Query(ctx, sql, args...) // rows has the error too
		return pgx.CollectRows(rows, pgx.RowToStructByPos[faultcheck.Row])
	})
}

func (s source) readTracked(ctx context.Context, refs []string) ([]faultcheck.Row, error) {
	table := "versions"
	if strings.HasPrefix(refs[0], quiet+":") {
		table = quiet
	}
	return queryRows(ctx, s.pool, "SELECT ref, version FROM "+table+" WHERE ref = ANY($1)", refs)
}

// commitTracked gives a row its next version, and invalidates nothing.
func (s source) commitTracked(ref string) faultcheck.Change {
	rows, err := queryRows(context.Background(), s.pool, "UPDATE versions SET version = version + 1 WHERE ref = $1 RETURNING ref, version", ref)
	check(err)
	change := faultcheck.Change{Row: rows[0], Call: "COMMIT", Outcome: faultcheck.Committed, Done: now()}
	if s.writeWait {
		change.Outcome = faultcheck.Tracked
	}
	return change
}

package larderpg_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// Each of these reports the time that a cached handle takes ÷ that of the plain driver. They
// have a Redis, the default settings, and a context that can end.

const (
	accountsSchema = `
		CREATE TABLE accounts (id bigint PRIMARY KEY, team int, name text, email text, bio text, active bool, score float8,
			logins int, created timestamptz, updated timestamptz);
		INSERT INTO accounts SELECT i, i / 100, 'name ' || i, 'user' || i || '@example.com', repeat('b', 60), true, i / 7.0, i, now(), now()
			FROM generate_series(0, 9999) i;
		CREATE INDEX ON accounts (team); ANALYZE accounts`
	oneAccount  = "SELECT * FROM accounts WHERE id = $1"
	teamOf100   = "SELECT * FROM accounts WHERE team = $1"
	countALogin = "UPDATE accounts SET logins = logins + 1 WHERE id = $1"
)

// scanAccounts reads rows as a program would, into typed fields.
func scanAccounts(tb testing.TB, rows interface {
	Next() bool
	Scan(...any) error
	Err() error
}, err error,
) {
	if err != nil { // noError would take as long as a hit
		tb.Fatal(err)
	}
	for rows.Next() {
		var a struct {
			id               int64
			team, logins     int32
			name, email, bio string
			active           bool
			score            float64
			created, updated time.Time
		}
		if err := rows.Scan(&a.id, &a.team, &a.name, &a.email, &a.bio, &a.active, &a.score, &a.logins, &a.created, &a.updated); err != nil {
			tb.Fatal(err)
		}
	}
	if err := rows.Err(); err != nil {
		tb.Fatal(err)
	}
}

func (h *handle) scan(ctx context.Context, text string, arg int) {
	if h.db != nil {
		rows, err := h.db.QueryContext(ctx, text, arg)
		scanAccounts(h.tb, rows, err)
		return
	}
	rows, err := h.pool.Query(ctx, text, arg)
	scanAccounts(h.tb, rows, err)
}

// scanInTransaction makes five reads and a write.
func (h *handle) scanInTransaction(ctx context.Context, id int) {
	if h.db != nil {
		tx, err := h.db.BeginTx(ctx, nil)
		noError(h.tb, err)
		for range 5 {
			rows, err := tx.QueryContext(ctx, oneAccount, id)
			scanAccounts(h.tb, rows, err)
		}
		_, err = tx.ExecContext(ctx, countALogin, id)
		noError(h.tb, err)
		noError(h.tb, tx.Commit())
		return
	}
	tx, err := h.pool.Begin(ctx)
	noError(h.tb, err)
	for range 5 {
		rows, err := tx.Query(ctx, oneAccount, id)
		scanAccounts(h.tb, rows, err)
	}
	_, err = tx.Exec(ctx, countALogin, id)
	noError(h.tb, err)
	noError(h.tb, tx.Commit(ctx))
}

func withoutTracer(c *pgxpool.Config) { c.ConnConfig.Tracer = nil }

func BenchmarkHandleToDriver(b *testing.B) {
	for _, work := range []struct {
		name string
		turn int
		do   func(ctx context.Context, h *handle, i int)
	}{
		{"hit of one row", 1000, func(ctx context.Context, h *handle, i int) { h.scan(ctx, oneAccount, i%50) }},
		{"hit of 100 rows", 200, func(ctx context.Context, h *handle, i int) { h.scan(ctx, teamOf100, i%10) }},
		{"keys that never repeat", 500, func(ctx context.Context, h *handle, i int) { h.scan(ctx, oneAccount, i) }},
		{"a row that changes before each read", 200, func(ctx context.Context, h *handle, _ int) {
			h.exec(countALogin, 1)
			h.scan(ctx, oneAccount, 1)
		}},
		{"in a transaction", 50, func(ctx context.Context, h *handle, i int) { h.scanInTransaction(ctx, i%50) }},
	} {
		for _, kind := range []string{"pool", "db"} {
			b.Run(work.name+"/"+kind, func(b *testing.B) {
				s, other := newPair(b, testserver.StartRedis(b).URL(), larderpg.Config{})
				noError(b, other.client.Close(b.Context()))
				s.write(accountsSchema)
				noError(b, larderpg.Install(b.Context(), s.other, larderpg.InstallOptions{}))
				noError(b, s.tracker.Sync(b.Context()))
				repeat := func(h *handle) func() {
					i := 0
					return func() {
						i++
						work.do(b.Context(), h, i)
					}
				}
				beside(b, work.turn, repeat(s.open(kind, withoutTracer)), repeat(s.plain(kind)))
			})
		}
	}
}

package larderpg_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// inCents multiplies its first argument in place, and may replace the text.
type inCents struct {
	calls int
	sql   string
	err   error
}

func (r *inCents) RewriteQuery(_ context.Context, _ *pgx.Conn, sql string, args []any) (string, []any, error) {
	r.calls++
	args[0] = args[0].(int) * 100
	if r.sql != "" {
		sql = r.sql
	}
	return sql, args, r.err
}

func TestAQueryRewriterRunsOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	const update = "UPDATE products SET price = $1 WHERE id = 1"
	price := selecting(s.pool, "SELECT price FROM products WHERE id = 1")
	inBatch := func(sql string, args ...any) error {
		var batch pgx.Batch
		batch.Queue(sql, args...)
		return s.pool.SendBatch(t.Context(), &batch).Close()
	}
	alone := func(sql string, args ...any) error {
		_, err := s.pool.Exec(t.Context(), sql, args...)
		return err
	}
	for name, send := range map[string]func(string, ...any) error{"alone": alone, "in a batch": inBatch} {
		for _, text := range []string{update, "SELECT $1"} { // the second is a write only once it is rewritten
			s.write("UPDATE products SET price = 0")
			s.get("price", price)
			rewriter := &inCents{sql: update}
			noError(t, send(text, rewriter, 5))
			if got, _ := s.get("price", price); got != "[[500]]" || rewriter.calls != 1 {
				t.Errorf("%s, %s: got %s after %d calls", name, text, got, rewriter.calls)
			}
		}
		failing := &inCents{err: errors.New("no")}
		if err := send(update, failing, 5); !errors.Is(err, failing.err) || failing.calls != 1 {
			t.Errorf("%s: got %v after %d calls", name, err, failing.calls)
		}
	}
}

func TestARewrittenQueryIsTrackedAsItWasSent(t *testing.T) {
	t.Parallel()
	s := newShop(t, "INSERT INTO brands VALUES (100, 'hundred')")
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		rewriter, loads := &inCents{sql: "SELECT name FROM brands WHERE id = $1"}, 0
		load := func(ctx context.Context) (string, error) {
			loads++
			return selecting(s.pool, "SELECT $1", mode, rewriter, 1)(ctx)
		}
		s.awaitStored(mode.String(), load)
		s.expect(mode.String(), load, []string{renameFirstBrand}, []string{"UPDATE brands SET name = name || 'x' WHERE id = 100"})
		if rewriter.calls != loads {
			t.Errorf("%s: %d calls in %d loads", mode, rewriter.calls, loads)
		}
	}
}

// A ticket has the next number each time that it is encoded.
type ticket struct{ last int64 }

func (t *ticket) Value() (driver.Value, error) {
	t.last++
	return t.last, nil
}

func TestAValuerRunsOnlyWhenPgxRunsIt(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	for name, c := range map[string]struct {
		sql      string
		arg      func(*ticket) any
		harmless []string
	}{
		"alone":      {"SELECT name FROM brands WHERE id = $1", func(t *ticket) any { return t }, []string{renameOtherBrand}},
		"in a slice": {"SELECT name FROM brands WHERE id = ANY($1)", func(t *ticket) any { return []*ticket{t} }, []string{renameOtherBrand}},
		"in a Null":  {"SELECT name FROM brands WHERE id = $1", func(t *ticket) any { return sql.Null[*ticket]{V: t, Valid: true} }, []string{renameOtherBrand}},
		"joined": {
			"SELECT b.name FROM products p JOIN brands b ON b.id = p.brand WHERE p.id = $1", func(t *ticket) any { return t },
			[]string{"UPDATE products SET brand = brand + 1 WHERE id = 2"},
		},
	} {
		calls := func(ctx context.Context, pool *pgxpool.Pool) int64 {
			var counted ticket
			if _, err := selecting(pool, c.sql, c.arg(&counted))(ctx); err != nil {
				t.Error(name, err)
			}
			return counted.last
		}
		want := calls(t.Context(), s.other)
		s.expect(name, func(ctx context.Context) (string, error) {
			if got := calls(ctx, s.pool); got != want {
				t.Errorf("%s: %d calls, and %d without Larder", name, got, want)
			}
			return "", nil
		}, c.harmless, []string{renameFirstBrand})
	}
}

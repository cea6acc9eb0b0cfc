package larderpg_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder/internal/observe/insight"
)

// A handle is either kind of cached handle, or the plain driver of that kind.
type handle struct {
	tb   testing.TB
	pool interface {
		querier
		Begin(context.Context) (pgx.Tx, error)
	}
	db   *sql.DB
	sent queryCounter
}

// A queryCounter is an application's own tracer, which sees what goes to the server.
type queryCounter struct{ atomic.Int64 }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// eachHandle runs a test for both kinds, side by side.
func eachHandle(t *testing.T, test func(t *testing.T, kind string)) {
	for _, kind := range []string{"pool", "db"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// open returns a cached handle with one connection, unless change says otherwise.
func (s *shop) open(kind string, change ...func(*pgxpool.Config)) *handle {
	s.tb.Helper()
	h := &handle{tb: s.tb}
	config, err := pgxpool.ParseConfig(s.url)
	noError(s.tb, err)
	config.MaxConns, config.ConnConfig.Tracer = 1, &h.sent
	for _, change := range change {
		change(config)
	}
	if kind == "db" {
		h.db = s.tracker.OpenDB(config.ConnConfig)
		h.db.SetMaxOpenConns(int(config.MaxConns))
		h.db.SetMaxIdleConns(int(config.MaxConns))
		s.tb.Cleanup(func() { h.db.Close() })
		return h
	}
	pool, err := s.tracker.NewPool(s.tb.Context(), config)
	noError(s.tb, err)
	s.tb.Cleanup(pool.Close)
	h.pool = pool
	return h
}

// query prints all that a program can learn from a query's answer.
func (h *handle) query(ctx context.Context, text string, args ...any) (string, error) {
	if h.db != nil {
		return printSQLRows(h.db.QueryContext(ctx, text, args...))
	}
	return printRows(h.pool.Query(ctx, text, args...))
}

func printRows(rows pgx.Rows, _ error) (string, error) {
	var out strings.Builder
	for rows.Next() {
		values, err := rows.Values()
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&out, "%#v %v %q %v\n", typesOf(values), values, rows.RawValues(), rows.FieldDescriptions())
	}
	return out.String() + rows.CommandTag().String(), rows.Err()
}

func typesOf(values []any) (types []string) {
	for _, v := range values {
		types = append(types, fmt.Sprintf("%T", v))
	}
	return types
}

func printSQLRows(rows *sql.Rows, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var out strings.Builder
	columns, err := rows.ColumnTypes()
	if err != nil {
		return "", err
	}
	values, targets := make([]any, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		targets[i] = &values[i]
		length, _ := column.Length()
		precision, scale, _ := column.DecimalSize()
		fmt.Fprintln(&out, column.Name(), column.DatabaseTypeName(), column.ScanType(), length, precision, scale)
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return "", err
		}
		fmt.Fprintf(&out, "%v %v\n", typesOf(values), values)
	}
	return out.String(), rows.Err()
}

// read returns an answer, and whether it came from the cache.
func (h *handle) read(text string, args ...any) (answer string, hit bool) {
	h.tb.Helper()
	before := h.sent.Load()
	answer, err := h.query(h.tb.Context(), text, args...)
	noError(h.tb, err)
	return answer, h.sent.Load() == before
}

func (h *handle) exec(text string, args ...any) {
	h.tb.Helper()
	h.read(text, args...)
}

// warm reads until the answer comes from the cache, and returns it.
func (h *handle) warm(text string, args ...any) string {
	h.tb.Helper()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if answer, hit := h.read(text, args...); hit {
			return answer
		}
	}
	h.tb.Fatalf("%s is never a hit", text)
	return ""
}

func (h *handle) expectNoHit(text string, args ...any) {
	h.tb.Helper()
	for range 6 {
		if _, hit := h.read(text, args...); hit {
			h.tb.Errorf("%s came from the cache", text)
			return
		}
	}
}

func (h *handle) expectAnswer(want, text string, args ...any) {
	h.tb.Helper()
	if answer, _ := h.read(text, args...); !strings.Contains(answer, want) {
		h.tb.Errorf("%s %v gave %s, want %s", text, args, answer, want)
	}
}

// account returns that of the one query whose text has these words.
func (s *shop) account(words string) insight.Query {
	s.tb.Helper()
	for _, q := range s.queries() {
		if strings.Contains(q.SQL, words) {
			return q
		}
	}
	s.tb.Fatalf("no query has %q: %+v", words, s.queries())
	return insight.Query{}
}

const productName = "SELECT name FROM products WHERE id = $1"

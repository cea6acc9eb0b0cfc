package larderpg_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder/larderpg"
)

const samplesSchema = `
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE samples (id int PRIMARY KEY, u uuid, small int2, f4 float4, f8 float8, n numeric(9, 3), ok bool, b bytea, v varchar(7), j jsonb,
	d date, ts timestamp, tz timestamptz, span interval, list int[], words text[], addr inet, m mood, r int4range);
INSERT INTO samples VALUES
	(1, '00000000-0000-0000-0000-000000000001', -3, 1.1, 'NaN', 12.5, true, '\x00ff', 'é', '{"a": [1]}', '2020-02-29', '2020-01-01 10:00:00.123456',
	 '2020-01-01 10:00+05:30', '1 mon 2 days', '{1,NULL}', '{"a,b",""}', '10.0.0.1/8', 'glad', '[1,5)'),
	(2, NULL, NULL, NULL, '-0', NULL, false, '', '', 'null', 'infinity', '-infinity', 'infinity', NULL, '{}', NULL, NULL, NULL, 'empty');`

var queryModes = []pgx.QueryExecMode{
	pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
}

// plain returns the driver that a handle of this kind stands for.
func (s *shop) plain(kind string) *handle {
	if kind == "pool" {
		return &handle{tb: s.tb, pool: s.other}
	}
	db := stdlib.OpenDB(*s.other.Config().ConnConfig)
	s.tb.Cleanup(func() { db.Close() })
	return &handle{tb: s.tb, db: db}
}

type sampleID int

// A binaryID gives bytes that are no text, as some libraries' ids do.
type binaryID []byte

func (id binaryID) Value() (driver.Value, error) { return []byte(id), nil }

func TestArgumentsAreSentAsTheDriverSendsThem(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, samplesSchema)
		h := s.open(kind, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec })
		if got := h.warm("SELECT v FROM samples WHERE u = $1", binaryID{15: 1}); !strings.Contains(got, "é") {
			t.Errorf("by a binary id: %s", got)
		}
		const before = "SELECT count(*) FROM samples WHERE d < $1"
		morning, noon := time.Date(2020, 2, 29, 0, 0, 0, 0, time.UTC), time.Date(2020, 2, 29, 12, 0, 0, 0, time.UTC)
		h.warm(before, &noon)
		s.write("ALTER TABLE samples ALTER d TYPE timestamp")
		for range 3 {
			h.expectAnswer("[0]", before, &morning)
			h.expectAnswer("[1]", before, &noon)
		}
	})
}

func TestHandlesThatConvertTimesDifferentlyShareNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t, samplesSchema)
	const text = "SELECT tz FROM samples WHERE id = 1"
	s.open("db").warm(text)
	db := s.tracker.OpenDB(s.other.Config().ConnConfig, stdlib.OptionAfterConnect(func(_ context.Context, conn *pgx.Conn) error {
		conn.TypeMap().RegisterType(&pgtype.Type{Name: "timestamptz", OID: pgtype.TimestamptzOID, Codec: &pgtype.TimestamptzCodec{ScanLocation: time.UTC}})
		return nil
	}))
	defer db.Close()
	var got time.Time
	if err := db.QueryRow(text).Scan(&got); err != nil || got.Location() != time.UTC {
		t.Errorf("got %v in %v, %v", got, got.Location(), err)
	}
}

func TestAHitEqualsTheDriversAnswerInEveryMode(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, samplesSchema)
		h, plain := s.open(kind), s.plain(kind)
		queries := [][]any{
			{"SELECT * FROM samples ORDER BY id"},
			{"SELECT * FROM samples WHERE id = $1", 3},
			{"SELECT FROM samples"},
			{"-- name: Get :one\nSELECT v FROM samples WHERE id = $1;", int64(2)},
			{"SELECT id FROM samples WHERE id = $1", new(int32(1))},
			{"SELECT id FROM samples WHERE id = $1", (*int32)(nil)},
			{"SELECT id FROM samples WHERE id = $1", sampleID(2)},
			{"SELECT id FROM samples WHERE id = $1", sql.NullInt64{Int64: 1, Valid: true}},
			{"SELECT id FROM samples WHERE id = ANY($1) ORDER BY id", []int64{1, 2}},
			{"SELECT id FROM samples WHERE id = ANY($1) ORDER BY id", []int64{2}},
			{"SELECT id FROM samples WHERE u = $1", uuid.UUID{15: 1}},
			{"SELECT id FROM samples WHERE b = $1", binaryID{0, 255}},
			{"SELECT id FROM samples WHERE b = $1", []byte{0, 255}},
			{"SELECT id FROM samples WHERE b = $1", []byte{}},
			{"SELECT id FROM samples WHERE b = $1", []byte(nil)},
			{"SELECT id FROM samples WHERE v = $1", pgtype.Text{Valid: true}},
			{"SELECT id FROM samples WHERE d = $1", time.Date(2020, 2, 29, 12, 0, 0, 0, time.UTC)},
			{"SELECT id FROM samples WHERE d = $1", time.Date(2020, 2, 29, 12, 0, 0, 0, time.UTC).In(time.FixedZone("", 13*3600))},
			{"SELECT v FROM samples WHERE id = @id AND ok = @ok", pgx.NamedArgs{"id": 1, "ok": true}},
			{"SELECT small FROM samples WHERE id = $1", pgx.QueryResultFormats{pgx.TextFormatCode}, 1},
			{"SELECT small FROM samples WHERE id = $1", 1},
		}
		for _, mode := range queryModes {
			for _, q := range queries {
				text, args := q[0].(string), append([]any{mode}, q[1:]...)
				want, _ := plain.read(text, args...)
				for try, hit := 0, false; !hit; try++ {
					var got string
					got, hit = h.read(text, args...)
					if got != want || try == 1000 {
						t.Fatalf("%v %s %v, try %d:\n%s\nwant\n%s\n%+v", mode, text, q[1:], try, got, want, s.queries())
					}
				}
			}
		}
	})
}

type countingValuer struct {
	id    int64
	calls *int
}

func (v countingValuer) Value() (driver.Value, error) {
	*v.calls++
	return v.id, nil
}

type countingRewriter struct{ calls *int }

func (r countingRewriter) RewriteQuery(_ context.Context, _ *pgx.Conn, text string, args []any) (string, []any, error) {
	*r.calls++
	return text, args, nil
}

func TestAnArgumentsOwnCodeRunsOnce(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		h := newShop(t, "").open(kind)
		for try := range 12 {
			id, values, rewrites := int64(1+try%2), 0, 0
			h.expectAnswer(fmt.Sprint("product ", id), productName, countingValuer{id, &values})
			h.expectAnswer(fmt.Sprint("product ", id), productName, countingRewriter{&rewrites}, id)
			if values != 1 || rewrites != 1 {
				t.Fatalf("try %d: Value ran %d times, and RewriteQuery %d", try, values, rewrites)
			}
		}
		h.warm(productName, countingValuer{1, new(int)})
	})
}

func TestErrorsAreTheDriversAndAreNotStored(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h, plain := s.open(kind), s.plain(kind)
		for _, q := range [][]any{
			{"SELECT 10 / (price - 30) FROM products ORDER BY id"}, // after two rows
			{"SELECT missing FROM products"},
			{productName},
			{productName, "one"},
			{productName, struct{ C chan int }{}},
			{"SELECT name FROM products WHERE id = @id", pgx.StrictNamedArgs{}},
		} {
			want, wantErr := plain.query(t.Context(), q[0].(string), q[1:]...)
			for range 4 {
				got, err := h.query(t.Context(), q[0].(string), q[1:]...)
				if got != want || err == nil || err.Error() != wantErr.Error() {
					t.Errorf("%v gave %q, %v; want %q, %v", q, got, err, want, wantErr)
				}
			}
		}
		h.warm(productName, 1)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := h.query(ended, productName, 1); !errors.Is(err, context.Canceled) {
			t.Errorf("with a context that has ended: %v", err)
		}
	})
}

func TestQueryRowOnAPool(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	h := s.open("pool")
	pool := h.pool.(*larderpg.Pool)
	h.warm(productName, 1)
	h.warm(productName, 99)
	var name string
	noError(t, pool.QueryRow(t.Context(), productName, 1).Scan(&name))
	if err := pool.QueryRow(t.Context(), productName, 99).Scan(&name); name != "product 1" || err != pgx.ErrNoRows { //nolint:errorlint // programs compare it so
		t.Errorf("got %q and %v", name, err)
	}
	want := s.other.QueryRow(t.Context(), productName, 1).Scan(new(int))
	if err := pool.QueryRow(t.Context(), productName, 1).Scan(new(int)); err == nil || err.Error() != want.Error() {
		t.Errorf("scanning into the wrong type: %v, want %v", err, want)
	}
	rows, _ := pool.Query(t.Context(), productName, 1)
	got, err := pgx.CollectOneRow(rows, pgx.RowToStructByName[struct{ Name string }])
	if err != nil || got.Name != "product 1" {
		t.Errorf("got %v, %v", got, err)
	}
	pool.Close()
	if err := pool.QueryRow(t.Context(), productName, 1).Scan(&name); err == nil {
		t.Error("a closed pool has answered")
	}
}

func TestCallersCannotChangeStoredBytes(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		h := newShop(t, samplesSchema).open(kind)
		const text = "SELECT b FROM samples ORDER BY id"
		want, _ := h.read(text)
		for range 4 { // each stops after one row
			if h.db != nil {
				rows, err := h.db.Query(text)
				noError(t, err)
				var raw sql.RawBytes
				rows.Next()
				noError(t, rows.Scan(&raw))
				clear(raw)
				rows.Close()
				continue
			}
			rows, _ := h.pool.Query(t.Context(), text)
			rows.Next()
			clear(rows.RawValues()[0])
			rows.FieldDescriptions()[0].TableOID++
			rows.Close()
		}
		if got := h.warm(text); got != want && h.db != nil || !strings.Contains(got, "[0 255]") {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestALargeResultStreamsAndIsRememberedAsSuch(t *testing.T) {
	eachHandle(t, func(t *testing.T, kind string) {
		s := newShop(t, "")
		h := s.open(kind)
		const text = "SELECT i, repeat(name, 100) FROM products, generate_series(1, 300) i ORDER BY i, id"
		want, _ := s.plain(kind).read(text)
		for try := range 6 {
			if got, hit := h.read(text); got != want || hit {
				t.Fatalf("try %d: hit is %v, with %d bytes of %d", try, hit, len(got), len(want))
			}
		}
		if q := s.account("repeat"); !strings.Contains(q.Reason, "larger than") || q.Passed == 0 {
			t.Errorf("its account is %+v", q)
		}
	})
}

func TestPreparedStatementsAreServed(t *testing.T) {
	t.Parallel()
	s := newShop(t, "")
	h := s.open("pool", func(c *pgxpool.Config) {
		c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Prepare(ctx, "by_id", productName)
			return err
		}
	})
	h.warm("by_id", sampleID(1))
	s.write("UPDATE products SET name = 'renamed' WHERE id = 1")
	h.expectAnswer("renamed", "by_id", sampleID(1))

	h = s.open("db")
	stmt, err := h.db.Prepare(productName)
	noError(t, err)
	defer stmt.Close()
	var name string
	for range 5 {
		noError(t, stmt.QueryRow(2).Scan(&name))
	}
	if sent := h.sent.Load(); name != "product 2" || sent > 2 {
		t.Errorf("got %q after %d queries", name, sent)
	}
	if err := stmt.QueryRow(99).Scan(&name); !errors.Is(err, sql.ErrNoRows) {
		t.Errorf("for no row: %v", err)
	}
}

func TestBatchesAndCopiesGoToTheDatabaseAndAreSeen(t *testing.T) {
	t.Parallel()
	h := newShop(t, "").open("pool")
	pool := h.pool.(*larderpg.Pool)
	h.warm(productName, 1)
	h.warm(productName, 7)
	var batch pgx.Batch
	var name string
	batch.Queue("UPDATE products SET name = 'batched' WHERE id = 1").Exec(func(pgconn.CommandTag) error { return nil })
	batch.Queue(productName, 1).QueryRow(func(row pgx.Row) error { return row.Scan(&name) })
	noError(t, pool.SendBatch(t.Context(), &batch).Close())
	if name != "batched" {
		t.Errorf("the batch read %q", name)
	}
	h.expectAnswer("batched", productName, 1)
	_, err := pool.CopyFrom(t.Context(), pgx.Identifier{"products"}, []string{"id", "name"}, pgx.CopyFromRows([][]any{{7, "copied"}}))
	noError(t, err)
	h.expectAnswer("copied", productName, 7)
}

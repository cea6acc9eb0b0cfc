package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

type (
	rows = driver.Rows
	hash uint64
)

// A read is a SELECT outside a transaction. The workloads have none that writes.
type read struct {
	text string
	args []driver.NamedValue
	run  func() (rows, error) // asks the database
}

// intercept returns a database whose reads go to answer.
func intercept(config *pgx.ConnConfig, answer func(read) (rows, error)) *sql.DB {
	return sql.OpenDB(connector{stdlib.GetConnector(*config), answer})
}

type connector struct {
	driver.Connector
	answer func(read) (rows, error)
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	plain, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn{plain.(*stdlib.Conn), c.answer}, nil
}

type conn struct {
	*stdlib.Conn
	answer func(read) (rows, error)
}

func (c conn) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (rows, error) {
	run := func() (rows, error) { return c.Conn.QueryContext(ctx, text, args) }
	if c.Conn.Conn().PgConn().TxStatus() != 'I' || !strings.HasPrefix(strings.TrimSpace(text), "SELECT") {
		return run()
	}
	return c.answer(read{text, args, run})
}

// hashedRows hash the values that pass through them, and tell done on Close.
type hashedRows struct {
	rows
	done   func(hash)
	values []byte
}

func (h *hashedRows) Next(row []driver.Value) error {
	if err := h.rows.Next(row); err != nil {
		return err
	}
	for _, value := range row {
		// The first three cases only save time, which counts against the run with no cache.
		switch v := value.(type) {
		case int64:
			h.values = binary.AppendVarint(h.values, v)
		case string:
			h.values = binary.BigEndian.AppendUint64(h.values, xxhash.Sum64String(v))
		case time.Time:
			h.values = binary.AppendVarint(h.values, v.UnixMicro())
		default:
			h.values = fmt.Appendln(h.values, v)
		}
	}
	return nil
}

func (h *hashedRows) Close() error {
	h.done(hash(xxhash.Sum64(h.values)))
	return h.rows.Close()
}

// A memory keeps the last result of each read, with a label by which to judge it later.
type memory[L any] map[string]labelled[L]

type labelled[L any] struct {
	label  L
	result storedRows
}

// get returns the kept result if usable accepts its label. Otherwise it runs the
// read, and keeps the result under the given label.
func (m memory[L]) get(q read, label L, usable func(L) bool) (rows, error) {
	key := fmt.Sprint(q.text, q.args)
	kept, found := m[key]
	if !found || !usable(kept.label) {
		result, err := store(q)
		if err != nil {
			return nil, err
		}
		kept = labelled[L]{label, result}
		m[key] = kept
	}
	return &kept.result, nil
}

type storedRows struct {
	columns []string
	left    [][]driver.Value
}

func store(q read) (storedRows, error) {
	result, err := q.run()
	if err != nil {
		return storedRows{}, err
	}
	defer result.Close()
	stored := storedRows{columns: result.Columns()}
	for {
		row := make([]driver.Value, len(stored.columns))
		switch err := result.Next(row); {
		case errors.Is(err, io.EOF):
			return stored, nil
		case err != nil:
			return storedRows{}, err
		}
		stored.left = append(stored.left, row)
	}
}

func (s *storedRows) Columns() []string { return s.columns }
func (s *storedRows) Close() error      { return nil }

func (s *storedRows) Next(row []driver.Value) error {
	if len(s.left) == 0 {
		return io.EOF
	}
	copy(row, s.left[0])
	s.left = s.left[1:]
	return nil
}

package pgresult

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// A Recording is what has been read of a query's rows: all, or those before a failure
// or before the row that did not fit.
type Recording struct {
	read    Result
	rest    pgx.Rows // nil if all were read
	pending bool     // rest stands on a row that read lacks
}

// Record reads rows, which were asked for at began, as far as they fit in a Result.
func Record(rows pgx.Rows, began time.Time) Recording {
	var b builder
	header := encodeFields(rows.FieldDescriptions())
	for rows.Next() {
		cells, size := rows.RawValues(), 0
		for _, cell := range cells {
			size += len(cell) + 1
		}
		if !b.fits(size) {
			return Recording{b.result(header, "", 0), rows, true}
		}
		for _, cell := range cells {
			if cell == nil {
				b.addNull()
			} else {
				b.cells = appendPiece(b.cells, cell)
			}
		}
		b.rows++
	}
	if rows.Err() != nil {
		return Recording{read: b.result(header, "", 0), rest: rows}
	}
	return Recording{read: b.result(header, rows.CommandTag().String(), time.Since(began))}
}

// Result returns what may be stored, or the query's error.
func (r Recording) Result() (Result, error) {
	if r.rest != nil {
		return Unfit, r.rest.Err()
	}
	return r.read, nil
}

// Replay returns the rows from the first, as the connection would have given them.
func (r Recording) Replay(s *Scanner, held Holder) *Rows {
	rows := r.read.Rows(s, held)
	rows.rest, rows.pending = r.rest, r.pending
	return rows
}

// A Holder is a connection that was taken from a pool.
type Holder interface {
	Conn() *pgx.Conn
	Release()
}

// Rows is a pgx.Rows. It gives the rows of a Result, and then any that are still to come
// from the server.
type Rows struct {
	cursor  cursor
	scanner *Scanner // nil once the cursor is used up or closed
	layout  *layout
	cells   [][]byte // of the current row
	fields  []pgconn.FieldDescription

	rest    pgx.Rows // may be nil
	pending bool
	live    bool // the current row is that of rest

	held   Holder // released on Close; may be nil
	conn   *pgx.Conn
	err    error
	closed bool
}

// Rows plays r back. held may be nil.
func (r Result) Rows(s *Scanner, held Holder) *Rows {
	rows := &Rows{cursor: r.open(), scanner: s, held: held}
	rows.layout = s.layoutOf(rows.cursor.header)
	if held != nil {
		rows.conn = held.Conn()
	}
	return rows
}

// Live returns rows that come from the server, and release their connection when they are closed.
func Live(rows pgx.Rows, held Holder) *Rows {
	return &Rows{rest: rows, live: true, held: held, conn: held.Conn()}
}

// Failed returns the rows of a query that was not sent, or was refused.
func Failed(err error) *Rows { return &Rows{err: err, closed: true} }

// Next is that of pgx.Rows, as are the other methods.
func (r *Rows) Next() bool {
	switch {
	case r.closed:
		return false
	case r.cursor.rowsLeft > 0:
		r.cursor.rowsLeft--
		r.copyRow()
		return true
	case r.pending:
		r.pending, r.live = false, true
		return true
	case r.rest != nil && r.rest.Next():
		return true
	}
	r.Close()
	return false
}

// copyRow gives the caller bytes that it may change, as it may those in pgx's buffer.
func (r *Rows) copyRow() {
	s := r.scanner
	if s.row == nil {
		s.row = make([]byte, 0, 1024)
	}
	s.row, s.cells = s.row[:0], s.cells[:0]
	for range r.layout.fields {
		cell, null := r.cursor.next()
		if null {
			s.cells = append(s.cells, nil)
			continue
		}
		start := len(s.row)
		s.row = append(s.row, cell...)
		s.cells = append(s.cells, s.row[start:len(s.row):len(s.row)])
	}
	r.cells = s.cells
}

// Close implements pgx.Rows.
func (r *Rows) Close() {
	if r.closed {
		return
	}
	if r.rest != nil {
		r.rest.Close()
	}
	if r.scanner != nil {
		r.scanner.Release()
	}
	if r.held != nil {
		r.held.Release()
	}
	r.closed, r.scanner, r.layout, r.cells = true, nil, nil, nil
}

func (r *Rows) fail(err error) error {
	if r.err == nil {
		r.err = err
	}
	r.Close()
	return err
}

// Err implements pgx.Rows.
func (r *Rows) Err() error {
	if r.err == nil && r.rest != nil && (r.closed || r.live) {
		return r.rest.Err()
	}
	return r.err
}

// CommandTag implements pgx.Rows.
func (r *Rows) CommandTag() pgconn.CommandTag {
	switch {
	case r.rest != nil:
		return r.rest.CommandTag()
	case r.closed:
		return pgconn.NewCommandTag(r.cursor.tag)
	}
	return pgconn.CommandTag{}
}

// FieldDescriptions implements pgx.Rows.
func (r *Rows) FieldDescriptions() []pgconn.FieldDescription {
	switch {
	case r.cursor.header == "" && r.rest == nil:
	case r.cursor.header == "":
		return r.rest.FieldDescriptions()
	case r.fields != nil:
	case r.layout != nil:
		r.fields = slices.Clone(r.layout.fields)
	default:
		r.fields = parseFields(r.cursor.header)
	}
	return r.fields
}

// Scan implements pgx.Rows.
func (r *Rows) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	if r.live {
		if err := r.rest.Scan(dest...); err != nil {
			return r.fail(err)
		}
		return nil
	}
	if len(dest) == 1 && r.cells != nil {
		if whole, ok := dest[0].(pgx.RowScanner); ok {
			if err := whole.ScanRow(r); err != nil {
				return r.fail(err)
			}
			return nil
		}
	}
	l := r.layout
	if l == nil || len(dest) != len(r.cells) || len(dest) != len(l.fields) {
		// With counts that differ, pgx scans nothing and words the error.
		return r.fail(pgx.ScanRow(nil, r.FieldDescriptions(), r.cells, dest...))
	}
	for i, target := range dest {
		if target == nil {
			continue
		}
		if typ := reflect.TypeOf(target); typ != l.targets[i] {
			l.plans[i], l.targets[i] = r.scanner.types.PlanScan(l.fields[i].DataTypeOID, l.fields[i].Format, target), typ
		}
		if err := l.plans[i].Scan(r.cells[i], target); err != nil {
			return r.fail(pgx.ScanArgError{ColumnIndex: i, FieldName: l.fields[i].Name, Err: err})
		}
	}
	return nil
}

// Values implements pgx.Rows.
func (r *Rows) Values() ([]any, error) {
	switch {
	case r.live:
		values, err := r.rest.Values()
		if err != nil {
			r.Close()
		}
		return values, err
	case r.closed:
		return nil, errors.New("rows is closed")
	case len(r.cells) != len(r.layout.fields):
		return nil, r.fail(pgx.ScanRow(nil, r.layout.fields, r.cells))
	}
	values := make([]any, len(r.cells))
	for i, cell := range r.cells {
		f := r.layout.fields[i]
		var err error
		switch typ, known := r.scanner.types.TypeForOID(f.DataTypeOID); {
		case cell == nil:
		case known:
			values[i], err = typ.Codec.DecodeValue(r.scanner.types, f.DataTypeOID, f.Format, cell)
		case f.Format == pgx.TextFormatCode:
			values[i] = string(cell)
		default:
			values[i] = slices.Clone(cell)
		}
		if err != nil {
			return nil, r.fail(err)
		}
	}
	return values, nil
}

// RawValues implements pgx.Rows.
func (r *Rows) RawValues() [][]byte {
	if r.live {
		return r.rest.RawValues()
	}
	return r.cells
}

// Conn implements pgx.Rows. It returns nil for a hit that took no connection.
func (r *Rows) Conn() *pgx.Conn { return r.conn }

// TypeMap implements pgx.Rows.
func (r *Rows) TypeMap() *pgtype.Map {
	switch {
	case r.conn != nil:
		return r.conn.TypeMap()
	case r.scanner != nil:
		return r.scanner.types
	}
	return pgtype.NewMap()
}

// A Row is the pgx.Row of a query's rows.
type Row struct{ Rows pgx.Rows }

// Scan implements pgx.Row.
func (r Row) Scan(dest ...any) error {
	defer r.Rows.Close() // also if a target panics
	if err := r.Rows.Err(); err != nil {
		return err
	}
	for _, target := range dest {
		if _, borrows := target.(*pgtype.DriverBytes); borrows {
			return errors.New("cannot scan into *pgtype.DriverBytes from QueryRow")
		}
	}
	found := r.Rows.Next()
	if found {
		_ = r.Rows.Scan(dest...) // Err has it
	}
	r.Rows.Close()
	if err := r.Rows.Err(); err != nil || found {
		return err
	}
	return pgx.ErrNoRows
}

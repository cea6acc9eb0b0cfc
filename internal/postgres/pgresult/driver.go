package pgresult

import (
	"database/sql/driver"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"
)

// DescribedRows are those of pgx's driver for database/sql.
type DescribedRows interface {
	driver.RowsColumnTypeDatabaseTypeName
	driver.RowsColumnTypeLength
	driver.RowsColumnTypePrecisionScale
	driver.RowsColumnTypeScanType
}

// A column is all that the driver says of one.
type column struct {
	Name                     []byte // any encoding
	Type                     string
	ScanType                 int // in scanTypes
	Length, Precision, Scale int64
	HasLength, HasPrecision  bool
}

var scanTypes = []reflect.Type{
	reflect.TypeFor[string](), reflect.TypeFor[[]byte](), reflect.TypeFor[bool](), reflect.TypeFor[time.Time](),
	reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](), reflect.TypeFor[float32](), reflect.TypeFor[float64](),
}

func describe(rows DescribedRows) (header []byte, fit bool) {
	names := rows.Columns()
	columns := make([]column, len(names))
	for i, name := range names {
		c := &columns[i]
		c.Name, c.Type, c.ScanType = []byte(name), rows.ColumnTypeDatabaseTypeName(i), slices.Index(scanTypes, rows.ColumnTypeScanType(i))
		c.Length, c.HasLength = rows.ColumnTypeLength(i)
		c.Precision, c.Scale, c.HasPrecision = rows.ColumnTypePrecisionScale(i)
		if c.ScanType < 0 {
			return nil, false
		}
	}
	text, _ := json.Marshal(columns) // numbers and strings cannot fail
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(columns))), text...), true
}

// Columns remembers parsed headers, for one connection. The zero Columns is ready.
type Columns struct{ byHeader map[string]*description }

type description struct {
	columns []column
	names   []string
}

func (c *Columns) parse(header string) *description {
	d := c.byHeader[header]
	if d == nil {
		if c.byHeader == nil || len(c.byHeader) == maxLayouts {
			c.byHeader = map[string]*description{}
		}
		d = new(description)
		_ = json.Unmarshal([]byte(header[4:]), &d.columns) // describe wrote it
		d.names = make([]string, len(d.columns))
		for i, column := range d.columns {
			d.names[i] = string(column.Name)
		}
		c.byHeader[strings.Clone(header)] = d
	}
	return d
}

// DriverRows are DescribedRows. They give the rows of a Result, and then any that are
// still to come from the server.
type DriverRows struct {
	cursor      cursor
	description *description

	pending []driver.Value // a row that did not fit
	err     error          // what came in place of the next row
	rest    driver.Rows    // may be nil
}

// DriverRows plays r back.
func (r Result) DriverRows(known *Columns) *DriverRows {
	c := r.open()
	return &DriverRows{cursor: c, description: known.parse(c.header)}
}

// RecordDriver reads rows, which were asked for at began, as far as they fit in a Result. It
// returns them from the first, and what may be stored or else the query's error.
func RecordDriver(rows driver.Rows, began time.Time, known *Columns) (driver.Rows, Result, error) {
	described, fit := rows.(DescribedRows)
	var header []byte
	if fit {
		header, fit = describe(described)
	}
	if !fit {
		return rows, Unfit, nil
	}
	var b builder
	row := make([]driver.Value, uint32At(string(header[:4])))
	for {
		err := rows.Next(row)
		if errors.Is(err, io.EOF) && rows.Close() == nil {
			result := b.result(header, "", time.Since(began))
			return result.DriverRows(known), result, nil
		}
		if err != nil || !b.addRow(row) {
			replay := b.result(header, "", 0).DriverRows(known)
			replay.rest, replay.err = rows, err
			if err == nil {
				replay.pending = row
			}
			return replay, Unfit, err
		}
	}
}

func (b *builder) addRow(row []driver.Value) bool {
	for _, value := range row {
		if !b.addValue(value) {
			return false // the cells past the last row are never read
		}
	}
	if !b.fits(0) {
		return false
	}
	b.rows++
	return true
}

// Next implements driver.Rows.
func (r *DriverRows) Next(dest []driver.Value) error {
	switch {
	case r.cursor.rowsLeft > 0:
		r.cursor.rowsLeft--
		row := r.cursor.takeRow(len(dest))
		for i := range dest {
			dest[i] = nil
			if cell, null := row.next(); !null {
				dest[i] = valueOf(cell)
			}
		}
		return nil
	case r.pending != nil:
		copy(dest, r.pending)
		r.pending = nil
		return nil
	case r.err != nil:
		return r.err
	case r.rest != nil:
		return r.rest.Next(dest)
	}
	return io.EOF
}

// Close implements driver.Rows.
func (r *DriverRows) Close() error {
	if r.rest != nil {
		return r.rest.Close()
	}
	return nil
}

// Columns implements driver.Rows.
func (r *DriverRows) Columns() []string { return slices.Clone(r.description.names) }

// ColumnTypeDatabaseTypeName implements DescribedRows.
func (r *DriverRows) ColumnTypeDatabaseTypeName(i int) string { return r.description.columns[i].Type }

// ColumnTypeLength implements DescribedRows.
func (r *DriverRows) ColumnTypeLength(i int) (length int64, ok bool) {
	c := &r.description.columns[i]
	return c.Length, c.HasLength
}

// ColumnTypePrecisionScale implements DescribedRows.
func (r *DriverRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	c := &r.description.columns[i]
	return c.Precision, c.Scale, c.HasPrecision
}

// ColumnTypeScanType implements DescribedRows.
func (r *DriverRows) ColumnTypeScanType(i int) reflect.Type {
	return scanTypes[r.description.columns[i].ScanType]
}

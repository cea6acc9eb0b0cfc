package pgresult

import (
	"encoding/binary"
	"reflect"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// maxLayouts bounds those that one Scanner or Columns remembers.
const maxLayouts = 256

// A Scanner decodes with one type map, and remembers how. It serves one Rows at a time.
type Scanner struct {
	types   *pgtype.Map
	layouts map[string]*layout // by header
	row     []byte             // the current row's bytes
	cells   [][]byte           // slices of row
	pooled  bool
}

// A layout is a header, parsed, with the way in which each column was last scanned.
type layout struct {
	fields  []pgconn.FieldDescription
	plans   []pgtype.ScanPlan
	targets []reflect.Type
}

// NewScanner returns a Scanner that uses a connection's type map.
func NewScanner(types *pgtype.Map) *Scanner { return &Scanner{types: types} }

var defaultScanners = sync.Pool{New: func() any { return &Scanner{types: pgtype.NewMap(), pooled: true} }}

// DefaultScanner returns a Scanner that knows pgx's own types. Rows give it back when they are closed.
func DefaultScanner() *Scanner { return defaultScanners.Get().(*Scanner) }

// Release gives back a Scanner that no Rows have taken.
func (s *Scanner) Release() {
	if s.pooled {
		defaultScanners.Put(s)
	}
}

// Types returns the Scanner's type map.
func (s *Scanner) Types() *pgtype.Map { return s.types }

// Reads reports whether a connection with the Scanner's types could have asked for r's
// columns in the formats that they have. Another connection may know more types.
func (s *Scanner) Reads(r Result) bool {
	for _, f := range s.layoutOf(r.open().header).fields {
		if f.Format == pgtype.BinaryFormatCode && s.types.FormatCodeForOID(f.DataTypeOID) != f.Format {
			return false
		}
	}
	return true
}

func (s *Scanner) layoutOf(header string) *layout {
	l := s.layouts[header]
	if l == nil {
		if s.layouts == nil || len(s.layouts) == maxLayouts {
			s.layouts = map[string]*layout{}
		}
		header = strings.Clone(header) // or it would keep its Result
		fields := parseFields(header)
		l = &layout{fields, make([]pgtype.ScanPlan, len(fields)), make([]reflect.Type, len(fields))}
		s.layouts[header] = l
	}
	return l
}

// fieldSize is that of a field's numbers. They and its name make one piece of the header.
const fieldSize = 24

func encodeFields(fields []pgconn.FieldDescription) []byte {
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(fields)))
	for _, f := range fields {
		header = binary.AppendUvarint(header, uint64(fieldSize+len(f.Name)+1))
		for _, n := range [...]uint32{f.TableOID, uint32(f.TableAttributeNumber), f.DataTypeOID, uint32(f.DataTypeSize), uint32(f.TypeModifier), uint32(f.Format)} {
			header = binary.LittleEndian.AppendUint32(header, n)
		}
		header = append(header, f.Name...)
	}
	return header
}

func parseFields(header string) []pgconn.FieldDescription {
	fields, c := make([]pgconn.FieldDescription, uint32At(header)), cursor{cells: header[4:]}
	for i := range fields {
		f, _ := c.next()
		fields[i] = pgconn.FieldDescription{
			Name: f[fieldSize:], TableOID: uint32At(f), TableAttributeNumber: uint16(uint32At(f[4:])), DataTypeOID: uint32At(f[8:]),
			DataTypeSize: int16(uint32At(f[12:])), TypeModifier: int32(uint32At(f[16:])), Format: int16(uint32At(f[20:])),
		}
	}
	return fields
}

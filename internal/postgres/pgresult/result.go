// Package pgresult holds a query's result as a cached handle stores it, and plays it back
// as pgx's rows or as those of a database/sql driver.
//
// A Result is one string, so that it takes no more memory than it counts for and no
// caller can change it. With integers little-endian:
//
//	4  how long the query took, in microseconds
//	4  the number of rows
//	   the header, which describes the columns
//	   the command tag
//	   each row's cells
//
// The last three are pieces: a uvarint that is 0 for NULL and otherwise one more than
// the length, and then the bytes. For pgx, a cell is what the server sent. For
// database/sql it is what pgx's driver made of that, so that a hit repeats no conversion.
package pgresult

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"strings"
	"time"
)

// Format is the version of Results.
const Format = "1"

// MaxSize is the size of the largest Result.
const MaxSize = 1 << 20

// A Result is all of a query's answer, or else Unfit.
type Result string

// Unfit stands for an answer that is too large, or has a value that a Result cannot hold.
const Unfit Result = ""

const fixedSize = 8

// Took returns how long the query took.
func (r Result) Took() time.Duration { return time.Duration(uint32At(string(r))) * time.Microsecond }

func uint32At(s string) uint32 {
	return uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24
}

// A cursor is a place in a Result.
type cursor struct {
	header, tag string
	rowsLeft    int
	cells       string
}

func (r Result) open() (c cursor) {
	c.rowsLeft, c.cells = int(uint32At(string(r[4:]))), string(r[fixedSize:])
	c.header, _ = c.next()
	c.tag, _ = c.next()
	return c
}

// next returns the next piece.
func (c *cursor) next() (piece string, null bool) {
	size, at := 0, 0
	for shift := 0; ; shift += 7 {
		b := c.cells[at]
		size, at = size|int(b&0x7f)<<shift, at+1
		if b < 0x80 {
			break
		}
	}
	end := at + max(size-1, 0)
	piece, c.cells = c.cells[at:end], c.cells[end:]
	return piece, size == 0
}

// takeRow returns a copy of the next cells, so that a string among them does not keep the whole Result in memory.
func (c *cursor) takeRow(columns int) cursor {
	row := c.cells
	for range columns {
		c.next()
	}
	return cursor{cells: strings.Clone(row[:len(row)-len(c.cells)])}
}

var seed = maphash.MakeSeed()

// Sum is the same, within a process, for Results with the same columns and rows in any order.
func (r Result) Sum() uint64 {
	if r == Unfit {
		return 0
	}
	c := r.open()
	sum, columns := maphash.String(seed, c.header)+uint64(c.rowsLeft), int(uint32At(c.header))
	for range c.rowsLeft {
		row := c.cells
		for range columns {
			c.next()
		}
		sum += maphash.String(seed, row[:len(row)-len(c.cells)])
	}
	return sum
}

// A builder makes a Result. Every header begins with the number of columns, in four bytes.
type builder struct {
	cells []byte
	rows  int
}

func appendPiece[T string | []byte](to []byte, piece T) []byte {
	return append(binary.AppendUvarint(to, uint64(len(piece))+1), piece...)
}

func (b *builder) addNull() { b.cells = append(b.cells, 0) }

// fits reports whether there is room for a row of about this size.
func (b *builder) fits(size int) bool { return len(b.cells)+size <= MaxSize && b.rows < MaxSize }

func (b *builder) result(header []byte, tag string, took time.Duration) Result {
	data := make([]byte, 0, fixedSize+len(header)+len(tag)+8)
	data = binary.LittleEndian.AppendUint32(data, uint32(min(max(took.Microseconds(), 0), math.MaxUint32)))
	data = binary.LittleEndian.AppendUint32(data, uint32(b.rows))
	return Result(string(appendPiece(appendPiece(data, header), tag)) + string(b.cells))
}

package pgshape

import (
	"bytes"
	"slices"

	"github.com/jackc/pglogrepl"
)

type row []*pglogrepl.TupleDataColumn

func columns(tuple *pglogrepl.TupleData) row {
	if tuple == nil {
		return nil
	}
	return append(row{}, tuple.Columns...)
}

// unknown stands for a value that the stream does not tell. Its type is that of no other.
var unknown = &pglogrepl.TupleDataColumn{}

func (r row) doubtNulls() {
	for i, column := range r {
		if column.DataType == pglogrepl.TupleDataTypeNull {
			r[i] = unknown
		}
	}
}

// A change is one changed row.
type change struct {
	before, after row  // nil if there is none. An UPDATE that keeps the key may have no before
	update        bool // else an INSERT or a DELETE
	whole         bool // before has every column, and not just the key
}

func (c change) fits(width int) bool {
	return (c.before == nil || len(c.before) == width) && (c.after == nil || len(c.after) == width)
}

// A boundShape is a shape with its columns' places in the rows of the stream.
type boundShape struct {
	shape          Shape
	number         uint64 // Matcher.added once it was added
	compared, used []int  // compared ends in the ordered column, if there is one
	forms          []Form // of compared
	byKey          bool   // every compared column is in the replica identity
	lacksColumn    bool
}

func bind(shape Shape, number uint64, relation *pglogrepl.RelationMessage) boundShape {
	b := boundShape{shape: shape, number: number, byKey: true}
	if relation == nil {
		return b
	}
	selecting := shape.Selecting()
	for n, name := range slices.Concat(selecting, shape.Read) {
		i := slices.IndexFunc(relation.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return c.Name == name })
		if i < 0 {
			b.lacksColumn = true
			break
		}
		b.used = append(b.used, i)
		if n < len(selecting) {
			b.compared, b.forms = append(b.compared, i), append(b.forms, shape.Forms[name])
			b.byKey = b.byKey && inKey(relation, i)
		}
	}
	return b
}

func inKey(relation *pglogrepl.RelationMessage, column int) bool {
	return relation.Columns[column].Flags&1 != 0
}

func (t *table) apply(c change, out *Changes) {
	if c.update {
		for i := range t.changed {
			t.changed[i] = t.mayDiffer(c, i)
		}
	}
	t.count(c)
	changed := func(column int) bool { return t.changed[column] }
	for i := range t.shapes {
		b := &t.shapes[i]
		if c.update && !b.shape.ReadsAll && !b.lacksColumn && !slices.ContainsFunc(b.used, changed) || out.ended(b.shape.Group()) {
			continue
		}
		if b.lacksColumn || len(b.compared) == 0 || !c.whole && !b.byKey || *t.allowanceOf(b) <= 0 {
			out.End(b.shape.Group())
			continue
		}
		if c.before != nil {
			t.name(b, c.before, nil, out)
		}
		if c.after != nil && (c.before == nil || slices.ContainsFunc(b.compared, changed)) {
			t.name(b, c.after, c.before, out)
		}
	}
}

func (t *table) allowanceOf(b *boundShape) *int {
	switch {
	case b.shape.Ordered == "":
		return &t.allowance
	case b.forms[len(b.forms)-1] == Searched:
		return &t.trigramAllowance
	}
	return &t.bucketAllowance
}

// mayDiffer reports false only if an UPDATE is known to have left a column alone.
func (t *table) mayDiffer(c change, column int) bool {
	after := c.after[column]
	switch {
	case after.DataType == pglogrepl.TupleDataTypeToast: // a large value that did not change, and is not sent
		return false
	case !c.whole && !inKey(t.relation, column):
		return true
	case c.before == nil:
		return false
	}
	return c.before[column].DataType != after.DataType || !bytes.Equal(c.before[column].Data, after.Data)
}

// name ends the entries that compared the values of r. Those that were not sent are in earlier.
func (t *table) name(b *boundShape, r, earlier row, out *Changes) {
	values, group, last := make([][]byte, 0, 8), b.shape.Group(), len(b.compared)-1
	ordered := b.shape.Ordered != ""
	for n, i := range b.compared {
		column := r[i]
		if column.DataType == pglogrepl.TupleDataTypeToast && earlier != nil {
			column = earlier[i]
		}
		value, known := column.Data, column.DataType == pglogrepl.TupleDataTypeText
		switch {
		case column.DataType == pglogrepl.TupleDataTypeNull:
			value, known = nil, true
		case known && (n < last || !ordered):
			value, known = b.forms[n].Reduce(value)
		}
		if !known {
			out.End(group)
			return
		}
		values = append(values, value)
	}
	if !ordered || values[last] == nil {
		*t.allowanceOf(b)--
		if out.add(group, Detail(values...)) && ordered {
			values[last] = widest
			out.add(group, Detail(values...))
		}
		return
	}
	if b.forms[last] == Searched {
		t.nameTrigrams(b, values, out)
		return
	}
	ordinal, known := b.forms[last].Ordinal(string(values[last]))
	if !known {
		out.End(group)
		return
	}
	for values[last] = range bucketsOf(ordinal) {
		*t.allowanceOf(b)--
		if !out.add(group, Detail(values...)) {
			return // the wider buckets came with it
		}
	}
}

// nameTrigrams ends the entries that may match the text that is the last of values.
func (t *table) nameTrigrams(b *boundShape, values [][]byte, out *Changes) {
	last := len(values) - 1
	if len(values[last]) > MaxSearched {
		out.End(b.shape.Group())
		return
	}
	for _, values[last] = range append(slices.Collect(trigramsOf(fold(string(values[last])))), widest) {
		t.trigramAllowance--
		out.add(b.shape.Group(), Detail(values...))
	}
}

package outbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/format/ref"
)

// A function supplies the expressions in the body of a trigger function; see
// sql/function.sql. Queries rename the user's columns to c0, c1 and so on, so
// that no name of theirs collides with one of ours.
type function struct {
	definition
	id string
}

// A target is one Ref of a row: a prefix followed by the values of columns.
type target struct {
	prefix  string
	columns []string
}

func (f function) targets() []target {
	var targets []target
	if f.Cache != "" {
		targets = append(targets, target{f.KeyPrefix(), f.Key})
	}
	for _, tag := range f.Tags {
		prefix := ref.Tag(tag.Name)
		if len(tag.Columns) > 0 {
			prefix += ":"
		}
		targets = append(targets, target{prefix, tag.Columns})
	}
	return targets
}

// expression returns the SQL that builds the Ref that Go builds for the same
// values. NULL counts as empty text. A value is cut where it is already too long
// for a Ref, which keeps the array within what PostgreSQL can store. Columns of
// different collations could not be combined without naming one.
func (t target) expression(value func(column string) string) string {
	parts := mapped(t.columns, func(column string) string {
		text := fmt.Sprintf(`left(%s::text COLLATE "C", %d)`, value(column), ref.MaxLen)
		if len(t.columns) > 1 {
			return "replace(replace(" + text + ", '%', '%25'), ':', '%3A')"
		}
		return text
	})
	if len(parts) == 0 {
		return quoteText(t.prefix) + "::text"
	}
	return "concat(" + quoteText(t.prefix) + ", " + strings.Join(parts, ", ':', ") + ")"
}

func field(record string) func(column string) string {
	return func(column string) string { return record + "." + quoteName(column) }
}

func (f function) alias(column string) string {
	return fmt.Sprintf("c%d", slices.Index(f.refColumns(), column))
}

// WideRef is what the function writes when it cannot name the rows.
func (f function) WideRef() string { return f.wideRef() }

// ColumnNames returns an array of the names of the columns that the function reads.
func (f function) ColumnNames() string {
	return "ARRAY[" + list(f.allColumns(), quoteText) + "]::name[]"
}

// KeyPrefix begins the Ref of each key.
func (f function) KeyPrefix() string { return ref.Key(f.Cache, "") }

// ClearRef stands for the keys once a transaction has found more than bulkRefs Refs.
func (f function) ClearRef() string { return ref.Clear(f.Cache) }

// TotalSetting and WrittenSetting name settings in which the function keeps
// state until its transaction ends. Rolling back to a savepoint undoes them
// together with the outbox's rows.
func (f function) TotalSetting() string   { return "larder.total_" + f.id }
func (f function) WrittenSetting() string { return "larder.written_" + f.id }

// UpdatedRowRefs returns a query for the Refs of a row that changed from $1 to
// $2. It has no result if the UPDATE does not count.
func (f function) UpdatedRowRefs() string {
	sql := "SELECT ARRAY(SELECT DISTINCT unnest(" + f.RefsOf("($1)") + " || " + f.RefsOf("($2)") + "))"
	if len(f.Watch) > 0 {
		sql += " WHERE " + f.Image("($1)") + " <> " + f.Image("($2)")
	}
	return sql
}

// RefsOf returns an array of the Refs of a record.
func (f function) RefsOf(record string) string {
	return "ARRAY[" + list(f.targets(), func(t target) string { return t.expression(field(record)) }) + "]"
}

// Image returns the watched values of a record as one text, because types such
// as json have no equality and others call different values equal.
func (f function) Image(record string) string {
	return "ROW(" + list(f.allColumns(), field(record)) + ")::text"
}

// Rows returns a query for the columns of Refs in a transition table, after any extra ones.
func (f function) Rows(transitionTable string, extra ...string) string {
	columns := mapped(f.refColumns(), func(c string) string { return field("r")(c) + " AS " + f.alias(c) })
	return "SELECT " + strings.Join(append(extra, columns...), ", ") + " FROM " + transitionTable + " r"
}

// UpdatedRows is Rows for the old and new versions of the rows that an UPDATE counts.
func (f function) UpdatedRows() string {
	if len(f.Watch) == 0 {
		return f.Rows("old_rows") + " UNION ALL " + f.Rows("new_rows")
	}
	// The key may repeat or change, so versions are paired by their position.
	// PostgreSQL never runs a FULL JOIN as a nested loop, whatever size it planned for.
	extra := []string{"row_number() OVER () AS place", f.Image("r") + " AS image"}
	names := append([]string{"place"}, mapped(f.refColumns(), f.alias)...)
	side := func(alias string) string { return list(names, func(name string) string { return alias + "." + name }) }
	return fmt.Sprintf("SELECT v.* FROM (%s) o FULL JOIN (%s) n USING (place), "+
		"LATERAL (VALUES (%s), (%s)) v (%s) WHERE o.image IS DISTINCT FROM n.image",
		f.Rows("old_rows", extra...), f.Rows("new_rows", extra...), side("o"), side("n"), strings.Join(names, ", "))
}

// FewRefs returns a query for the Refs of rows that is quick to start, and may repeat them.
func (f function) FewRefs(rows string) string {
	refs := list(f.targets(), func(t target) string { return t.expression(f.alias) })
	if len(f.targets()) > 1 {
		refs = "unnest(ARRAY[" + refs + "])"
	}
	return "SELECT " + refs + " FROM (" + rows + ") changed"
}

// SameRefs returns a condition that holds if an UPDATE left the columns of Refs
// as they were. It gives up on columns too large to compare in memory.
func (f function) SameRefs() string {
	const maxBytes = 16 << 20
	conditions := mapped(f.refColumns(), func(column string) string {
		return fmt.Sprintf("CASE WHEN (SELECT sum(coalesce(pg_column_size(%[1]s), 8)) FROM (%[2]s) changed) < %[3]d "+
			"THEN ARRAY(SELECT %[4]s FROM old_rows r) = ARRAY(SELECT %[4]s FROM new_rows r) END",
			f.alias(column), f.UpdatedRows(), maxBytes, field("r")(column))
	})
	return strings.Join(append(conditions, "true"), " AND ")
}

// ManyRefs returns a query for the Refs of rows. Tags appear once each. Keys are
// mostly unique already, so they are not merged.
func (f function) ManyRefs(rows string) string { return f.manyRefs(rows, "changed") }

// ManyUpdatedRefs is ManyRefs for UpdatedRows, in which most keys appear twice.
func (f function) ManyUpdatedRefs() string { return f.manyRefs(f.UpdatedRows(), f.distinct(f.Key)) }

func (f function) distinct(columns []string) string {
	return "(SELECT DISTINCT " + list(slices.Compact(slices.Sorted(slices.Values(columns))), f.alias) + " FROM changed) d"
}

// manyRefs takes the keys from keySource. total is the function's variable.
func (f function) manyRefs(rows, keySource string) string {
	queries := mapped(f.targets(), func(t target) string {
		switch {
		case !ref.IsTag(t.prefix):
			return fmt.Sprintf("SELECT %s FROM %s WHERE total <= %d UNION ALL SELECT %s WHERE total > %[3]d",
				t.expression(f.alias), keySource, bulkRefs, quoteText(f.ClearRef()))
		case len(t.columns) == 0:
			return "SELECT " + t.expression(nil)
		}
		return "SELECT " + t.expression(f.alias) + " FROM " + f.distinct(t.columns)
	})
	return "WITH changed AS (" + rows + ") " + strings.Join(queries, " UNION ALL ")
}

func mapped[T any](items []T, text func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return texts
}

func list[T any](items []T, text func(T) string) string {
	return strings.Join(mapped(items, text), ", ")
}

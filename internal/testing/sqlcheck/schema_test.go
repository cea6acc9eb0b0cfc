package sqlcheck

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// Every table, view and subquery has the same columns, so any can stand for
// another; tables have a few more. Values come from small sets, so that conditions and joins often match.
const (
	columns   = "id, a, b, s, f, n, r, day, wall, at"
	tables    = 4 // views and functions read only the first two, so the others' columns can change
	ids       = 10
	childBase = 100 // of the ids in a table that inherits
)

type generator struct {
	*rand.Rand
	narrow bool // its queries are of the forms whose dependencies are narrowest

	partitioned, inherited []string
	onKey                  []string
	swappable              []string // their a and b have one type
	detached               map[string]bool

	args    []any // of the query being made
	aliases int
	inView  bool
}

func pick[T any](g *generator, options ...T) T { return options[g.IntN(len(options))] }

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generator) table() string {
	if g.inView {
		return pick(g, "t0", "t1")
	}
	if g.narrow { // fewer tables, so that more writes meet each query
		return fmt.Sprint("t", 1+g.IntN(2))
	}
	return fmt.Sprint("t", g.IntN(tables))
}

func (g *generator) schema() string {
	var sql strings.Builder
	for i := range tables {
		t := fmt.Sprint("t", i)
		key := pick(g, "PRIMARY KEY", "PRIMARY KEY", "PRIMARY KEY", "")
		typeOfA := pick(g, "int", "int", "smallint")
		if typeOfA == "int" {
			g.swappable = append(g.swappable, t)
		}
		fmt.Fprintf(&sql, "CREATE TABLE %s (id %s %s, a %s, b int, s %s, f bool, n numeric, r float8, day date, wall timestamp, at timestamptz)", t,
			pick(g, "int", "bigint"), key, typeOfA, pick(g, "text", "varchar(9)"))
		switch g.IntN(6) {
		case 0, 1:
			g.partitioned = append(g.partitioned, t)
			fmt.Fprintf(&sql, ` PARTITION BY RANGE (id); CREATE TABLE %[1]s_low PARTITION OF %[1]s FOR VALUES FROM (0) TO (4);
				CREATE TABLE %[1]s_high PARTITION OF %[1]s FOR VALUES FROM (4) TO (99)`, t)
		case 2:
			g.inherited = append(g.inherited, t)
			fmt.Fprintf(&sql, "; CREATE TABLE %[1]s_child () INHERITS (%[1]s)", t)
		case 3:
			if key != "" && g.chance(50) {
				g.onKey = append(g.onKey, t)
			}
		}
		fmt.Fprintf(&sql, ";\n%s;\n%s;\n", g.index(t), g.fill(t))
	}
	return sql.String() + g.view("v0") + ";\n" + g.view("v1") + ";\n" + g.function() + ";\n" + g.people()
}

// people is a table with a generated column, and in some schemas a column whose type has its own =.
func (g *generator) people() string {
	sql := g.taxed() + `; CREATE DOMAIN email AS text;
		CREATE TABLE people (id int PRIMARY KEY, address email, boss int, net int, gross int GENERATED ALWAYS AS (taxed(net)) STORED);
		INSERT INTO people SELECT i, 'y', i * 3 % 10, i FROM generate_series(0, 9) i; ANALYZE people`
	if g.chance(25) {
		sql += `; CREATE FUNCTION same(email, text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower($1) = lower($2); END';
			CREATE OPERATOR = (function = same, leftarg = email, rightarg = text)`
	}
	return sql
}

func (g *generator) taxed() string {
	return fmt.Sprintf("CREATE OR REPLACE FUNCTION taxed(int) RETURNS int IMMUTABLE RETURN $1 * %d", g.IntN(100))
}

func (g *generator) index(table string) string {
	return fmt.Sprintf("CREATE INDEX ON %s (%s) %s", table, pick(g, "a", "b", "s", "a, b"), pick(g, "", "WHERE f", "WHERE b = 1"))
}

func (g *generator) view(name string) string {
	g.inView = true
	defer func() { g.inView = false }()
	return fmt.Sprintf("CREATE OR REPLACE VIEW %s AS SELECT id::bigint, a::int, b::int, s::text, f, n FROM %s x", name, g.subquery(0, nil))
}

func (g *generator) function() string {
	return fmt.Sprintf(`CREATE OR REPLACE FUNCTION matching(bigint) RETURNS TABLE (id bigint, a int, b int, s text, f bool, n numeric)
		STABLE LANGUAGE sql AS 'SELECT id::bigint, a::int, b, s::text, f, n FROM %s WHERE %s = $1'`, pick(g, "t0", "t1"), g.number())
}

func (g *generator) number() string { return pick(g, "id", "a", "b") }

func (g *generator) literal(column string) string {
	if column != "id" && g.chance(12) {
		return "NULL"
	}
	switch column {
	case "id":
		return fmt.Sprint(g.IntN(ids))
	case "s":
		return pick(g, "'x'", "'y'", "'X'", "''", `'a,"b'`, "'Oakwood'", "'red_oak'", "'İNK é'")
	case "f":
		return pick(g, "true", "false")
	case "n", "r", "day", "wall", "at":
		return "'" + pick(g, orderedValues[column]...) + "'"
	}
	return fmt.Sprint(g.IntN(5))
}

// insert keeps ids unique even where no key does, so that an order by id is total.
func (g *generator) insert(table string) string {
	id, into := g.IntN(ids), table
	for _, parent := range g.inherited {
		if parent == table && g.chance(40) {
			id, into = childBase+id%4, table+"_child"
		}
	}
	var values []string
	for _, column := range strings.Split(columns, ", ")[1:] {
		values = append(values, g.literal(column))
	}
	return fmt.Sprintf("INSERT INTO %s (%s) SELECT %d, %s WHERE NOT EXISTS (SELECT FROM %s WHERE id = %[3]d)", into, columns, id, strings.Join(values, ", "), table)
}

func (g *generator) fill(table string) string {
	var inserts []string
	for range ids {
		inserts = append(inserts, g.insert(table))
	}
	return strings.Join(inserts, "; ")
}

func (g *generator) write() string {
	t, column := g.table(), pick(g, "a", "a", "b", "b", "s", "s", "f", "n", "r", "day", "wall", "at")
	notS := pick(g, "a", "a", "b", "b", "n", "r", "day", "wall", "at")
	id := pick(g, g.IntN(ids), g.IntN(ids), g.IntN(ids), g.IntN(ids), childBase+g.IntN(4))
	switch n := g.IntN(100); {
	case n < 3:
		return fmt.Sprintf("UPDATE people SET %s WHERE id %% 3 = %d", pick(g, "net = net", "address = 'x'", "address = 'y'"), g.IntN(3))
	case n < 15 && g.narrow:
		return g.writeToPeople()
	case n < 50 && g.narrow: // these queries err by row, if at all, and so a write should change what they read
		return fmt.Sprintf("UPDATE %s SET s = %s, %s = %s WHERE id = %d", t, g.literal("s"), notS, g.literal(notS), id)
	case n < 55:
		return fmt.Sprintf("UPDATE %s SET %s = %s WHERE id = %d", t, column, g.literal(column), id)
	case n < 60:
		return fmt.Sprintf("UPDATE %s SET %s = %s WHERE a = %s", t, column, g.literal(column), g.literal("a"))
	case n < 65:
		return fmt.Sprintf("UPDATE %s SET id = %s WHERE id = %d AND NOT EXISTS (SELECT FROM %[1]s WHERE id = %[2]s)", t, g.literal("id"), id)
	case n < 85:
		return g.insert(t)
	case n < 93:
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", t, id)
	}
	return g.write() + "; " + g.write() // one transaction
}

// writeToPeople seldom leaves a person without a boss, since Larder then probes for a long while.
func (g *generator) writeToPeople() string {
	id := g.IntN(ids)
	switch g.IntN(8) {
	case 0:
		return fmt.Sprintf("DELETE FROM people WHERE id = %d", id)
	case 1, 2:
		return fmt.Sprintf("INSERT INTO people SELECT i, 'y', %d, i + 20 FROM generate_series(0, 10) i ON CONFLICT DO NOTHING", id)
	case 3, 4:
		return fmt.Sprintf("UPDATE people SET boss = %d WHERE id %% 4 = %d", g.IntN(ids), g.IntN(4))
	}
	return fmt.Sprintf("UPDATE people SET net = %d + id WHERE id %% 3 = %d", g.IntN(30), g.IntN(3))
}

func (g *generator) changeSchema() string {
	free := pick(g, "t2", "t3")
	switch g.IntN(10) {
	case 0:
		return g.view(pick(g, "v0", "v1"))
	case 1:
		return g.function()
	case 2:
		return fmt.Sprintf("ALTER TABLE %s ALTER b TYPE int USING (b + 1) %% 5", free)
	case 3:
		return fmt.Sprintf("ALTER TABLE %[1]s ADD old_b int; UPDATE %[1]s SET old_b = 4 - b; ALTER TABLE %[1]s DROP b; ALTER TABLE %[1]s RENAME old_b TO b", free)
	case 4:
		t := g.table()
		return "TRUNCATE " + t + "; " + g.fill(t)
	case 5:
		return g.taxed()
	case 6:
		return "ALTER TEXT SEARCH CONFIGURATION simple " + pick(g, "DROP MAPPING IF EXISTS FOR asciiword", "ALTER MAPPING FOR asciiword WITH english_stem")
	case 7: // the views keep the names that the columns had
		if t := pick(g, "t0", "t1"); slices.Contains(g.swappable, t) && !g.detached[t] {
			return fmt.Sprintf("ALTER TABLE %[1]s RENAME a TO old_a; ALTER TABLE %[1]s RENAME b TO a; ALTER TABLE %[1]s RENAME old_a TO b", t)
		}
	}
	for _, t := range g.partitioned {
		if t > "t1" { // its partition would miss a change of columns
			continue
		}
		if g.detached[t] = !g.detached[t]; g.detached[t] {
			return fmt.Sprintf("ALTER TABLE %[1]s DETACH PARTITION %[1]s_low", t)
		}
		return fmt.Sprintf("ALTER TABLE %[1]s ATTACH PARTITION %[1]s_low FOR VALUES FROM (0) TO (4)", t)
	}
	return g.index(g.table())
}

package sqlcheck

import (
	"fmt"
	"strings"
)

// A query's result is the same for any plan, but for the order of its rows.
type query struct {
	sql  string
	args []any
}

func (g *generator) alias() string {
	g.aliases++
	return fmt.Sprint("x", g.aliases)
}

func (g *generator) param(value any) string {
	g.args = append(g.args, value)
	return fmt.Sprint("$", len(g.args))
}

func (g *generator) integer() string {
	if g.inView || g.chance(25) {
		return fmt.Sprint(g.IntN(5))
	}
	return g.param(g.IntN(5))
}

// condition returns one on x. It may mention the aliases in outer.
func (g *generator) condition(x string, depth int, outer []string) string {
	column := x + "." + g.number()
	switch n := g.IntN(24); {
	case n == 7 && !g.inView:
		return x + ".n = " + g.param(g.IntN(3)) // stored as 1, 1.0 or 1.00
	case n < 8:
		return column + " = " + g.integer()
	case n == 8 && !g.inView:
		return column + " = ANY(" + g.param([]int{g.IntN(5), g.IntN(5)}) + ")"
	case n == 9:
		return fmt.Sprintf("%s %s (%s, %s)", column, pick(g, "IN", "IN", "NOT IN"), g.integer(), g.integer())
	case n == 10 && !g.inView:
		return x + ".s = " + g.param(pick(g, "x", "y", "", `a,"b`))
	case n == 11:
		return fmt.Sprintf(pick(g, "%s.s IN ('x', 'a,\"b')", "lower(%s.s) = 'x'", "%s.n = 1.0", "%s.a::text = '1'", "%s.s = ''"), x)
	case n == 12:
		return fmt.Sprintf(pick(g, "%s.f", "NOT %s.f", "%s.f IS NOT TRUE", "%s.f IS FALSE", "%s.a IS NULL", "%s.b IS NOT NULL"), x)
	case n == 13:
		return column + pick(g, " < ", " > ", " <> ", " IS DISTINCT FROM ") + g.integer()
	case n == 14 || n == 15:
		return "(" + g.condition(x, depth, outer) + " OR " + g.condition(x, depth, outer) + ")"
	case n == 16 || n == 17:
		return g.condition(x, depth, outer) + " AND " + g.condition(x, depth, outer)
	case n == 18:
		return "NOT (" + g.condition(x, depth, outer) + ")"
	case n == 19 && len(outer) > 0:
		return column + " = " + pick(g, outer...) + "." + g.number()
	case depth == 0:
		return column + " = " + g.integer()
	}
	y := g.alias()
	switch g.IntN(3) {
	case 0:
		return fmt.Sprintf("%s %s (SELECT %s.%s FROM %s %[3]s WHERE %[6]s)", column, pick(g, "IN", "IN", "NOT IN", "> ALL"), y, g.number(),
			g.relation(depth-1), g.condition(y, 0, []string{x}))
	case 1:
		return fmt.Sprintf("%s (SELECT FROM %s %s WHERE %[3]s.%s = %s)", pick(g, "EXISTS", "NOT EXISTS"), g.relation(depth-1), y, g.number(), column)
	}
	t := g.table()
	return fmt.Sprintf("%s = (SELECT %s.%s FROM %s %[2]s WHERE %[2]s.id = %[5]s)", column, y, g.number(), t, g.integer())
}

func (g *generator) where(x string, depth int, outer []string) string {
	if g.chance(20) {
		return ""
	}
	return " WHERE " + g.condition(x, depth, outer)
}

func (g *generator) relation(depth int) string {
	switch {
	case depth > 0 && g.chance(55):
		return g.subquery(depth-1, nil)
	case !g.inView && g.chance(12):
		return pick(g, "v0", "v1")
	case !g.inView && g.chance(4):
		return "matching(" + g.integer() + ")"
	}
	return g.table()
}

// row lists all of x's columns, with n in one spelling so that equal rows are the same.
func row(x string) string {
	return strings.ReplaceAll("@.id, @.a, @.b, @.s, @.f, trim_scale(@.n) AS n", "@", x)
}

func (g *generator) subquery(depth int, outer []string) string {
	x := g.alias()
	from := g.relation(depth) + " " + x
	where := g.where(x, 0, outer)
	rest := " FROM " + from + where
	var sql string
	switch g.IntN(10) {
	case 0, 1:
		limit := "3"
		if len(outer) > 0 && g.chance(50) {
			limit = "coalesce(" + pick(g, outer...) + ".b, 1)"
		}
		sql = "SELECT " + row(x) + rest + " ORDER BY " + pick(g, "2, 3", "3, 2") + ", 1, 4, 5, 6 LIMIT " + limit
	case 2, 3:
		y := g.alias()
		sql = fmt.Sprintf("SELECT %s%s %s SELECT %s FROM %s %s%s", row(x), rest, pick(g, "UNION ALL", "UNION ALL", "UNION ALL", "UNION", "EXCEPT", "INTERSECT"),
			row(y), g.relation(0), y, g.where(y, 0, outer))
	case 4:
		sql = "SELECT min(@.id) AS id, @.a, count(@.b)::int AS b, max(@.s) AS s, bool_or(@.f) AS f, 1.0 AS n" + rest + " GROUP BY " + pick(g, "@.a", "@.a", "@.a, @.b", "ROLLUP (@.a)")
	case 5:
		sql = "SELECT @.id, @.a, rank() OVER (" + pick(g, "", "PARTITION BY @.a") + " ORDER BY @.b)::int AS b, @.s, @.f, @.n" + rest
	case 6:
		sql = "SELECT DISTINCT ON (@.a) " + row(x) + rest + " ORDER BY @.a, 1, 3, 4, 5, 6"
	case 7:
		sql = "WITH w AS MATERIALIZED (SELECT " + row(x) + rest + ") SELECT w.* FROM w JOIN w AS again ON again.a = w.b"
	case 8:
		y := g.alias()
		sql = fmt.Sprintf("SELECT @.id, %s.a, @.b, %[1]s.s, @.f, @.n FROM %s%s%s", y, from, g.join(y, []string{x}, 0), where)
	default:
		sql = "SELECT @.id, @.b AS a, " + pick(g, "@.a", "coalesce(@.a, 1)") + " AS b, @.s, @.f, @.n" + rest
	}
	return "(" + strings.ReplaceAll(sql, "@", x) + ")"
}

func (g *generator) join(y string, earlier []string, depth int) string {
	on := pick(g, earlier...) + "." + g.number() + " = " + y + "." + g.number()
	if g.chance(10) {
		on = pick(g, earlier...) + ".s = " + y + ".s"
	}
	kind := pick(g, "", "", "", "LEFT", "LEFT", "LEFT", "RIGHT", "FULL")
	if g.chance(25) {
		on += " AND " + g.condition(pick(g, y, y, earlier[0]), 0, nil)
	}
	switch {
	case kind != "" && kind != "LEFT":
	case depth > 0 && g.chance(15):
		return fmt.Sprintf(" %s JOIN LATERAL %s %s ON %s OR %t", kind, g.subquery(0, earlier), y, on, g.chance(70))
	case g.chance(5):
		on += " OR " + g.condition(y, 0, nil)
	}
	return fmt.Sprintf(" %s JOIN %s %s ON %s", kind, g.relation(depth), y, on)
}

func (g *generator) query() query {
	g.args, g.aliases = nil, 0
	forms := []func() string{
		g.general, g.general, g.general, g.general, g.general, g.selective, g.selective, g.selective, g.page, g.page, g.rare, g.misleading, g.misleading,
	}
	if g.narrow {
		forms = []func() string{
			g.ranged, g.ranged, g.ranged, g.window, g.window, g.window, g.window, g.window, g.derived, g.derived, g.lookup, g.misleading, g.nearMiss, g.nearMiss,
			g.managed, g.managed, g.managed,
		}
	}
	sql := pick(g, forms...)()
	return query{sql, g.args}
}

func (g *generator) output(aliases []string) string {
	return pick(g, aliases...) + "." + pick(g, "id", "a", "b", "s", "f")
}

func (g *generator) general() string {
	aliases := []string{g.alias()}
	from := g.relation(g.IntN(2)) + " " + aliases[0]
	for range pick(g, 0, 0, 1, 1, 1, 2) {
		y := g.alias()
		from += g.join(y, aliases, g.IntN(2))
		aliases = append(aliases, y)
	}
	rest := " FROM " + from + g.where(pick(g, aliases[0], pick(g, aliases...)), 1, nil)
	x := pick(g, aliases...)
	switch g.IntN(8) {
	case 0:
		return "SELECT count(*)" + rest
	case 1:
		return fmt.Sprintf("SELECT %s(%s.%s)%s", pick(g, "sum", "min", "max"), x, g.number(), rest)
	case 2:
		return fmt.Sprintf("SELECT %s, count(*) FILTER (WHERE %s)%s GROUP BY 1", g.output(aliases), g.condition(x, 1, nil), rest)
	case 3:
		y := g.alias()
		return fmt.Sprintf("SELECT (SELECT sum(%s.b) FROM %s %[1]s WHERE %[1]s.%[3]s = %s.%s)%s", y, g.relation(g.IntN(2)), g.number(), x, g.number(), rest)
	}
	return "SELECT " + g.output(aliases) + ", " + g.output(aliases) + rest
}

// selective joins a few rows of one side with all of the other, which is where
// probes are made. Its subqueries are so plain that the plan names their tables' columns.
func (g *generator) selective() string {
	few := func(x string) string {
		if g.chance(30) {
			return fmt.Sprintf("%s.%s IN (%s, %s)", x, g.number(), g.integer(), g.integer())
		}
		return x + "." + g.number() + " = " + g.integer()
	}
	kind, t, u, v := pick(g, "", "", "LEFT", "RIGHT"), g.table(), g.table(), g.table()
	switch g.IntN(6) {
	case 0:
		return fmt.Sprintf("SELECT y.a, y.b FROM %s x %s JOIN (SELECT a, b FROM %s ORDER BY %s LIMIT 3) y ON y.a = x.b WHERE %s", t, kind, u, pick(g, "a, b", "b, a"), few("x"))
	case 1:
		return fmt.Sprintf("SELECT y.s FROM (SELECT a, b, id FROM %s UNION ALL SELECT a, b, id FROM %s) x %s JOIN %s y ON y.id = x.a WHERE %s", t, v, kind, u, few("x"))
	case 2:
		return fmt.Sprintf("SELECT y.s FROM (SELECT a FROM %s x WHERE %s UNION ALL SELECT b FROM %s x WHERE %s) z JOIN %s y ON y.b = z.a", t, few("x"), v, few("x"), u)
	case 3:
		return fmt.Sprintf("SELECT y.s, z.s FROM (SELECT a, b FROM %s x WHERE %s) x %s JOIN %s y ON y.id = x.a %s JOIN %s z ON z.a = y.b", t, few("x"), kind, u, pick(g, "", "LEFT"), v)
	case 4:
		from := pick(g, t, fmt.Sprintf("(SELECT s, f, b FROM %s UNION ALL SELECT s, f, b FROM %s)", t, v))
		return fmt.Sprintf("SELECT x.s FROM %s x WHERE x.f AND 1 < (SELECT count(*) FROM %s y WHERE y.a = x.b)", from, u)
	}
	return fmt.Sprintf("SELECT x.s, y.s FROM %s x %s JOIN %s y ON y.%s = x.%s AND %s", t, kind, u, g.number(), g.number(), few(pick(g, "x", "y")))
}

// page returns part of a list, with its key.
func (g *generator) page() string {
	aliases, from, order := []string{"x"}, g.table()+" x", ", x.id"
	if g.chance(40) {
		from += fmt.Sprintf(" %s JOIN %s y ON y.%s = x.%s", pick(g, "", "LEFT", "FULL"), g.table(), g.number(), g.number())
		aliases, order = append(aliases, "y"), order+", y.id"
	}
	return fmt.Sprintf("SELECT %s, %s.id, %s FROM %s%s ORDER BY %s%s LIMIT 2 OFFSET %d", g.output(aliases), pick(g, aliases...), g.output(aliases), from,
		g.where("x", g.IntN(2), nil), pick(g, "x.a", "x.b", "x.n", g.output(aliases)), order, g.IntN(2))
}

func (g *generator) rare() string {
	t, value := g.table(), g.integer()
	return fmt.Sprintf(pick(g,
		"SELECT to_jsonb(x) FROM %s x WHERE a = %s",
		"SELECT s FROM %s x(b, id) WHERE id = %s",
		"SELECT count(*) FROM ONLY %s WHERE a = %s",
		"SELECT v.k FROM %s x, LATERAL (VALUES (x.a), (0)) v(k) WHERE x.b = %s",
		"WITH RECURSIVE r AS (SELECT id, a FROM %s WHERE id = %s UNION SELECT x.id, x.a FROM %[1]s x JOIN r ON x.id = r.a) SELECT id FROM r",
		"SELECT (SELECT count(*) FROM %s WHERE a = %s), (SELECT max(b) FROM %[1]s), (SELECT count(*) FROM %[1]s WHERE b = (SELECT min(a) FROM %[1]s))",
	), t, value)
}

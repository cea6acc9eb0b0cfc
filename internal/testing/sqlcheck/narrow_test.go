package sqlcheck

import (
	"fmt"
	"strings"
	"time"
)

// These queries are of the forms whose dependencies are narrowest. They read tables and not
// views, so they can use the columns that only tables have.

// orderedValues has texts for each ordered column that is no integer. Some are equal and
// spelled differently, and some are so close that their ranges are rounded together.
var orderedValues = map[string][]string{
	"n":    {"1", "1.0", "1.00", "2", "-0.5", "1.000000001", "NaN"},
	"r":    {"0", "-0", "0.1", "0.10000000000000002", "-1e300", "7", "NaN", "Infinity"},
	"day":  {"2019-12-31", "2020-01-01", "2020-01-02", "2024-02-29", "2300-01-01", "-infinity", "infinity"},
	"wall": {"1999-01-01 00:00:00", "2024-03-01 12:00:00", "2024-03-01 12:00:00.000001", "2024-03-01 12:00:01", "2300-01-01 00:00:00", "infinity"},
	"at": {
		"2019-12-31 23:59:59.9995+00", "2024-03-01 12:00:00+00", "2024-03-01 17:30:00+05:30", "2024-03-01 12:00:00.000001+00",
		"2024-03-01 12:00:02+00", "2300-01-01 00:00:00+00", "infinity", "-infinity",
	},
}

var orderedTypes = map[string]string{"n": "numeric", "r": "float8", "day": "date", "wall": "timestamp", "at": "timestamptz"}

func (g *generator) ordered() string {
	return pick(g, "id", "a", "b", "a", "b", "n", "r", "day", "wall", "at", "at")
}

// comparand returns a constant or a parameter for a column, now and then of another type.
func (g *generator) comparand(column string) string {
	texts := orderedValues[column]
	switch {
	case texts == nil && g.chance(6):
		return pick(g, "1.5", "-1", "5000000000")
	case texts == nil && g.chance(3):
		return g.param(nil) + "::int"
	case texts == nil:
		return g.integer()
	case column == "at" && g.chance(20):
		return g.param(time.Date(2024, 3, 1, 13, 0, g.IntN(3), 0, time.FixedZone("", 3600)))
	case (column == "n" || column == "r") && g.chance(20):
		return g.param(float64(g.IntN(30)) / 10)
	case (column == "at" || column == "wall" || column == "day") && g.chance(15):
		column = pick(g, "at", "wall", "day")
		texts = orderedValues[column]
	}
	if g.chance(30) {
		return "'" + pick(g, texts...) + "'::" + orderedTypes[column]
	}
	return g.param(pick(g, texts...)) + "::" + orderedTypes[column]
}

func (g *generator) inequality() string { return pick(g, " < ", " <= ", " > ", " >= ") }

// test returns a condition on x, which is a table.
func (g *generator) test(x string) string {
	name := g.ordered()
	column := x + "." + name
	switch g.IntN(20) {
	case 0, 1, 2:
		return column + g.inequality() + g.comparand(name)
	case 3:
		return g.comparand(name) + g.inequality() + column
	case 4:
		return column + pick(g, " BETWEEN ", " BETWEEN ", " NOT BETWEEN ") + g.comparand(name) + " AND " + g.comparand(name)
	case 5:
		return column + " = " + g.comparand(name)
	case 6, 13:
		return fmt.Sprintf("(%s, %s.id)%s(%s, %s)", column, x, g.inequality(), g.comparand(name), g.integer())
	case 7:
		last := g.comparand(name)
		return fmt.Sprintf("(%s < %s OR %[1]s = %[2]s AND %s.id < %s)", column, last, x, g.integer())
	case 8:
		return "(" + g.test(x) + " OR " + g.test(x) + ")"
	case 9:
		return g.test(x) + " AND " + g.test(x)
	case 10:
		return fmt.Sprintf(pick(g, "lower(%s.s) = %s", "lower(%s.s) = lower(%s)", "%s.s = lower(%s)", "lower(%s.s) IN (%s, 'y')", "upper(%s.s) = %s"),
			x, g.param(pick(g, "x", "X", "y", "")))
	case 11: // no value is near the present, so the clock changes no answer during a run
		return fmt.Sprintf(pick(g, "%s.at > now()", "%s.wall <= localtimestamp", "%s.day >= current_date", "(%s.at IS NULL OR %[1]s.at < now() - interval '1 day')"), x)
	case 14, 15, 16:
		form := pick(g, "%s.s LIKE %s", "%s.s ILIKE %s", "lower(%s.s) LIKE lower(%s) ESCAPE '!'", "%s.s ILIKE '%%' || %s || '%%'",
			"%s.s ILIKE concat('%%', %s::text)", "%s.s LIKE concat('oak' || %s, '%%')", "%s.s NOT ILIKE %s", "%s.s ILIKE %s ESCAPE 'z'")
		pattern := pick[any](g, nil, "%oak%", "%OAK", "Oak%", "%wood", "o_k%", `%d\_oak`, "%d!_oak", "%ink%", "%oazk%", "x")
		if strings.HasSuffix(form, "'z'") {
			pattern = "%oazk%"
		}
		return fmt.Sprintf(form, x, g.param(pattern))
	case 12:
		return x + "." + g.number() + " = " + g.integer()
	}
	return g.condition(x, g.IntN(2), nil)
}

func (g *generator) filter(x string) string {
	if g.chance(40) {
		return ""
	}
	return " WHERE " + g.test(x)
}

func (g *generator) ranged() string {
	from := g.table() + " x"
	if g.chance(30) {
		return fmt.Sprintf("SELECT x.s, y.s FROM %s %s JOIN %s y ON y.%s = x.%[4]s WHERE %s", from, pick(g, "", "LEFT"), g.table(), g.ordered(), g.test("x"))
	}
	return "SELECT " + pick(g, "count(*)", "x.id, x.s", "x.s", "x.s") + " FROM " + from + " WHERE " + g.test("x")
}

func (g *generator) direction() string {
	return pick(g, "", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST")
}

func (g *generator) limit() string {
	count := fmt.Sprint(1 + g.IntN(3))
	if g.chance(30) {
		count = g.param(pick[any](g, 0, 1, 2, 3, 3, nil))
	}
	switch g.IntN(12) {
	case 0:
		return " OFFSET " + g.integer() + " LIMIT " + count
	case 1, 2:
		return " LIMIT " + count + " OFFSET " + g.integer()
	case 3:
		return " OFFSET 1 ROW FETCH FIRST " + count + " ROWS ONLY"
	case 4:
		return " LIMIT " + count + pick(g, " + 2", " * 2")
	case 5:
		if !strings.HasPrefix(count, "$") {
			return pick(g, " OFFSET "+count, " FETCH FIRST "+count+" ROWS WITH TIES")
		}
	}
	return " LIMIT " + count
}

// joined returns x with up to two more tables, and the aliases of all.
func (g *generator) joined() (from string, aliases []string) {
	from, aliases = g.table()+" x", []string{"x"}
	for _, y := range []string{"y", "z"}[:pick(g, 0, 1, 1, 1, 2)] {
		on := fmt.Sprintf("%s.%s = %s.%s", y, pick(g, "id", "id", "a"), pick(g, aliases...), pick(g, "a", "a", "b", "id"))
		if g.chance(20) {
			on += " AND " + g.condition(y, 0, nil)
		}
		from += fmt.Sprintf(" %s JOIN %s %s ON %s", pick(g, "", "", "", "LEFT", "LEFT", "LEFT", "RIGHT"), g.table(), y, on)
		aliases = append(aliases, y)
	}
	return from, aliases
}

func totalOrder(aliases []string) string { return strings.Join(aliases, ".id, ") + ".id" }

// window returns the first rows in some order. Its result may or may not have the keys of its order and its joins.
func (g *generator) window() string {
	from, aliases := g.joined()
	key := pick(g, "x", "x", pick(g, aliases...)) + "." + g.ordered()
	outputs := []string{pick(g, aliases...) + ".s"}
	for _, output := range []string{key, "x.id", "x.a", "x.b", g.output(aliases)} {
		if g.chance(55) {
			outputs = append(outputs, output)
		}
	}
	where := g.filter(pick(g, "x", "x", pick(g, aliases...)))
	switch g.IntN(14) {
	case 0:
		outputs = append(outputs, "count(*) OVER ()")
	case 1, 2:
		outputs = append(outputs, fmt.Sprintf("(SELECT sum(b) FROM %s WHERE a = x.%s)", g.table(), g.number()))
	case 3:
		return fmt.Sprintf("SELECT DISTINCT %s FROM %s%s ORDER BY 1%s%s", strings.Replace(strings.Replace(key, ".n", ".a", 1), ".r", ".b", 1), from, where, g.direction(), g.limit())
	case 4:
		return fmt.Sprintf("SELECT count(*) FROM %s%s GROUP BY %s ORDER BY %[3]s%s%s", from, where, key, g.direction(), g.limit())
	case 5:
		key = fmt.Sprintf("(SELECT sum(b) FROM %s WHERE a = x.b)", g.table())
	}
	return fmt.Sprintf("SELECT %s FROM %s%s ORDER BY %s%s, %s%s", strings.Join(outputs, ", "), from, where, key, g.direction(), totalOrder(aliases), g.limit())
}

// derived joins a subquery or a CTE whose columns may have each other's names.
func (g *generator) derived() string {
	from, aliases := g.table()+" x", []string{"x"}
	list := pick(g, "*", "x.*", "x.id, x.a, x.b", "x.id, x.b AS a, x.a AS b", "x.b, x.id, x.a", "x.id, x.a + 1 AS a, x.b", "x.id, x.a b, x.b a", "id, a::bigint, b")
	if g.chance(30) {
		from, aliases = g.joined()
		list = pick(g, "x.*", "x.id, x.a, x.b", "x.id, x.a AS b, "+pick(g, aliases...)+".b AS a")
	}
	body := "SELECT " + list + " FROM " + from + g.filter("x")
	if g.chance(65) {
		body += " ORDER BY x." + g.ordered() + g.direction() + ", " + totalOrder(aliases) + g.limit()
	}
	join := fmt.Sprintf("%s JOIN %s u ON u.%s = p.%s", pick(g, "", "", "LEFT"), g.table(), g.number(), g.number())
	outputs, where := pick(g, "p.id, u.s", "p.a, p.b, u.s", "u.id, u.f"), pick(g, "", "", " WHERE p.id <> 3", " WHERE u.a = 1")
	switch g.IntN(6) {
	case 0, 1:
		return fmt.Sprintf("SELECT %s FROM (%s) p %s%s", outputs, body, join, where)
	case 2:
		return fmt.Sprintf("WITH p AS (%s) SELECT %s FROM p %s%s", body, outputs, join, where)
	case 3:
		return fmt.Sprintf("WITH p AS (%s) SELECT %s, (SELECT count(*) FROM %s v WHERE v.a IN (SELECT b FROM p)) FROM p %s%s", body, outputs, g.table(), join, where)
	case 4:
		return fmt.Sprintf("WITH w%s AS MATERIALIZED (%s) SELECT %s FROM w p %s%s", pick(g, "", "", "(a, b, id)"), strings.Replace(body, list, "x.id, x.a, x.b", 1), outputs, join, where)
	}
	return fmt.Sprintf("SELECT (SELECT max(s) FROM %s u WHERE u.a = p.%s) FROM (%s) p WHERE p.id > 0", g.table(), g.number(), body)
}

// lookup selects by a key, and its result may have the values that it joins by.
func (g *generator) lookup() string {
	from, aliases := g.joined()
	outputs := []string{pick(g, aliases...) + ".s"}
	for _, x := range aliases {
		outputs = append(outputs, x+"."+g.number(), x+"."+g.number())
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE x.%s = %s", strings.Join(outputs, ", "), from, pick(g, "id", "id", "b"), g.integer())
}

// managed joins by a key that its result lacks, though another column may tell the row. Its texts are few, so that each has many runs.
func (g *generator) managed() string {
	return fmt.Sprintf(pick(g,
		"SELECT y.net FROM people x JOIN people y ON y.id = x.boss WHERE x.id = %s",
		"SELECT y.net, z.net FROM people x LEFT JOIN people y ON y.id = x.boss LEFT JOIN people z ON z.id = y.boss WHERE x.id = %s",
		"SELECT y.net FROM people x JOIN people y ON y.id = x.boss WHERE x.id IN (%s, 3)",
		"SELECT y.net FROM people x JOIN people y ON y.boss = x.boss WHERE x.id = %s",
	), g.param(g.IntN(ids)))
}

// misleading returns a query whose plan calls a column by the wrong name, or leaves a step out.
func (g *generator) misleading() string {
	return strings.NewReplacer(
		"KINDS", "(SELECT 1 AS k, id FROM "+g.table()+" UNION ALL SELECT 2, id FROM "+g.table()+") u",
		"BOTH", g.table()+" x, LATERAL (SELECT x.a AS k UNION ALL SELECT x.b) u",
		"ONE", g.table(), "TWO", g.table(), "ID", fmt.Sprint(g.IntN(ids)),
	).Replace(pick(g,
		"SELECT (SELECT sum(b) FROM ONE WHERE a = u.k) FROM KINDS",
		"SELECT (SELECT sum(b) FROM ONE WHERE a < u.k) FROM KINDS",
		"SELECT count(*) FROM KINDS WHERE 3 < (SELECT sum(b) FROM ONE WHERE a = u.k)",
		"SELECT y.b FROM KINDS, LATERAL (SELECT b FROM ONE WHERE a = u.k ORDER BY b LIMIT 1) y",
		"SELECT y.s FROM BOTH, ONE y WHERE y.id = u.k AND x.id = ID",
		"SELECT (SELECT max(s) FROM ONE WHERE id = u.k) FROM BOTH WHERE x.id = ID",
		"SELECT s FROM ONE JOIN (SELECT (SELECT a FROM TWO WHERE id = ID) AS id UNION ALL SELECT 3) u USING (id)",
		"SELECT u.k, s FROM ONE x, LATERAL (SELECT x.id AS k UNION ALL SELECT 0) u ORDER BY 1, x.b, x.id LIMIT 2",
		"SELECT y.id, s FROM ONE x LEFT JOIN LATERAL (SELECT x.id FROM TWO WHERE a = x.id LIMIT 1) y ON true ORDER BY x.b, x.id LIMIT 4",
		"SELECT y.id, s FROM ONE x LEFT JOIN LATERAL (SELECT x.id) y ON x.a < 2 ORDER BY y.id, x.id LIMIT 4",
		"SELECT id, s FROM ONE LEFT JOIN (SELECT r AS id FROM TWO) y USING (id) WHERE b < 3",
		"SELECT x.a, x.s FROM ONE x LEFT JOIN (SELECT id, 1 AS one FROM TWO) y ON y.id = x.a ORDER BY y.one, x.id LIMIT 2",
		"SELECT x.s FROM ONE x LEFT JOIN (SELECT id, 1 AS one FROM TWO) y ON y.id = x.a WHERE y.one IS NULL ORDER BY x.id LIMIT 2",
		"SELECT count(*) FROM people WHERE address = 'X'::text",
		"SELECT gross FROM people WHERE id = ID",
		"SELECT to_tsvector('simple', s)::text FROM ONE WHERE id = ID",
	))
}

// nearMiss returns a query that differs in one respect from a form that is narrowed, and must not be.
func (g *generator) nearMiss() string {
	return strings.NewReplacer("ONE", g.table(), "TWO", g.table(), "ID", fmt.Sprint(g.IntN(ids)), "KEY", g.ordered(), "COUNT", fmt.Sprint(1+g.IntN(5))).Replace(pick(g,
		"SELECT x.KEY, sum(x.b) OVER () FROM ONE x ORDER BY x.KEY, x.id LIMIT COUNT",
		"SELECT x.id, lead(x.s, 3) OVER (ORDER BY x.id DESC) FROM ONE x ORDER BY x.id DESC LIMIT COUNT",
		"SELECT y.KEY, x.id FROM ONE x FULL JOIN TWO y ON y.a = x.b ORDER BY y.KEY DESC, x.id, y.id LIMIT COUNT",
		"SELECT y.id, x.id FROM ONE x LEFT JOIN TWO y ON y.b = x.a ORDER BY y.id NULLS FIRST, x.id LIMIT COUNT",
		"SELECT x.a, x.s FROM ONE x LEFT JOIN TWO y ON y.id = x.a ORDER BY y.s, x.id LIMIT 1",
		"SELECT x.id, x.s FROM ONE x LEFT JOIN TWO y ON y.id = x.id ORDER BY y.s, x.id LIMIT 2",
		"SELECT x.id, y.s FROM ONE x LEFT JOIN TWO y ON y.a = x.id ORDER BY x.id, y.id LIMIT 1 OFFSET COUNT",
		"WITH w(a, b) AS MATERIALIZED (SELECT b, a FROM ONE WHERE id = ID) SELECT u.s FROM w p JOIN TWO u ON u.id = p.a",
		"SELECT u.s FROM (SELECT b, a FROM ONE ORDER BY id LIMIT 2) p(a, b) JOIN TWO u ON u.id = p.a WHERE p.b IS NOT NULL",
	))
}

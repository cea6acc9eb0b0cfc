package pgplan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// A probe is one statement that asks for all that a run needs and its arguments do not say:
// the values of joins, the ends of windows, and how long the clock leaves the result alone.
//
//	WITH list0 AS (SELECT author FROM posts WHERE topic = $1 LIMIT 5001)
//	SELECT 0, count(*)::text, NULL FROM list0
//	UNION ALL SELECT DISTINCT 1, author::text, NULL FROM list0 LIMIT 501
//
// Each row has the number of a question, a value, and the value that tells keys apart.
type probe struct {
	resolution *Resolution
	run        Run

	with, questions []string
	args            [][]byte
	types           []uint32
	harmless        bool

	lists map[*scan]*list // nil for a scan that cannot have one
	joins []askedJoin
	waits []askedWait
	clock bool // waits holds all that the plan's clockUse needs
}

// A list is a CTE that holds at least the rows of a scan that matter, unless it is cut short.
type list struct {
	name    string
	sources []*list // those that select its rows
	size    int     // the question, or -1 if it has one row at most

	taken int64 // if it is a window's, how many rows it takes before ties
	last  int   // then, the question for the key of the page's last row

	complete bool // set from the answers
}

type askedJoin struct {
	condition, keyed *condition // keyed is the source's, or nil
	list             *list
	question         int
}

type askedWait struct {
	sources  []*list
	question int
}

func newProbe(r *Resolution, run Run) *probe {
	p := &probe{resolution: r, run: run, lists: map[*scan]*list{}, harmless: r.plan.quick.Load()}
	p.args, p.types = make([][]byte, len(r.plan.Params)), slices.Repeat([]uint32{pgtype.TextOID}, len(r.plan.Params))
	return p
}

func (p *probe) statement() Probe {
	var sql strings.Builder
	sql.WriteString("/* larder probe") // with the types, so that one text has one meaning
	for _, typ := range p.types {
		sql.WriteString(" " + strconv.FormatUint(uint64(typ), 10))
	}
	sql.WriteString(" */ ")
	if p.with != nil {
		sql.WriteString("WITH " + strings.Join(p.with, ", ") + " ")
	}
	sql.WriteString(strings.Join(p.questions, " UNION ALL "))
	return Probe{SQL: sql.String(), Args: p.args, Types: p.types, Harmless: p.harmless}
}

// ask adds a question, and returns its number.
func (p *probe) ask(verb, value, key, rest string) int {
	n := len(p.questions)
	p.questions = append(p.questions, "("+verb+" "+strconv.Itoa(n)+", ("+value+")::pg_catalog.text, ("+key+")::pg_catalog.text"+rest+")")
	return n
}

// bind passes on the query's arguments for a fragment. It reports false if one is not known.
func (p *probe) bind(f fragment) bool {
	for _, n := range f.params {
		text, known := p.run.Argument(n)
		if !known {
			return false
		}
		p.args[n-1], p.types[n-1] = text, p.resolution.plan.Params[n-1]
	}
	return true
}

// param adds a parameter that the query does not have.
func (p *probe) param(text string) string {
	p.args, p.types = append(p.args, []byte(text)), append(p.types, 0)
	return "$" + strconv.Itoa(len(p.args))
}

// rowsOf returns a test that every row of s that matters passes, if the lists that it returns are complete.
// It reports false if that test, with ranges of some more columns, is not cheap.
func (p *probe) rowsOf(s *scan, more ...string) (test fragment, sources []*list, ok bool) {
	if !s.isReadable() || !p.bind(s.filter) {
		return fragment{}, nil, false
	}
	test.sql = s.filter.sql
	var tested []*condition
	for _, c := range s.conditions {
		if c.join != nil {
			array, source := p.arrayOf(c)
			if array == "" {
				continue
			}
			test.and(fragment{sql: quote(s.alias, c.column) + " = ANY(" + array + ")"})
			if source != nil {
				sources = append(sources, source)
			}
		}
		tested = append(tested, c)
	}
	p.harmless = p.harmless && !s.whole // the query may lock fewer partitions
	return test, sources, len(tested) == len(s.conditions) || s.isCheap(tested, more...)
}

// arrayOf returns SQL for the values of a join, and the list that it reads, if any. It returns "" if there is none.
func (p *probe) arrayOf(c *condition) (string, *list) {
	if all, known := p.resolution.values[c]; known {
		texts := make([]string, len(all))
		for i, v := range all {
			texts[i] = string(v.text)
		}
		return p.param(formatArray(texts)), nil
	}
	j := c.join
	if !j.source.isCheap(j.source.conditions) {
		return "", nil
	}
	if l := p.listOf(j.source); l != nil {
		return "ARRAY(SELECT " + quote(j.from.Name) + " FROM " + l.name + ")", l
	}
	return "", nil
}

// listOf returns nil if s can have none.
func (p *probe) listOf(s *scan) *list {
	if l, done := p.lists[s]; done {
		return l
	}
	p.lists[s] = nil
	if !s.probes.allows() {
		return nil
	}
	test, sources, ok := p.rowsOf(s)
	if !ok {
		return nil
	}
	l := &list{name: "list" + strconv.Itoa(len(p.with)), sources: sources, size: -1}
	rows := "SELECT " + s.listedColumns() + " FROM " + s.from() + test.where()
	if page, paged := p.resolution.pages[s]; paged && s.window.survival != nil && !s.isSingle() && page.depth <= MaxProbedRows && p.bind(*s.window.survival) {
		rows = p.takeWindow(s, l, page, rows)
	}
	if !s.isSingle() || slices.ContainsFunc(s.conditions, p.isLeftOut) {
		l.size = p.ask("SELECT", "pg_catalog.count(*)", "NULL", " FROM "+l.name)
		rows += " LIMIT " + strconv.Itoa(MaxProbedRows+1)
	}
	p.lists[s], p.with = l, append(p.with, l.name+" AS ("+rows+")")
	return l
}

// isLeftOut reports whether c is a join that the probe cannot test for.
func (p *probe) isLeftOut(c *condition) bool {
	_, known := p.resolution.values[c]
	return c.join != nil && !known && p.lists[c.join.source] == nil
}

// takeWindow leaves the first rows in the window's order, and asks where the page ends.
func (p *probe) takeWindow(s *scan, l *list, page page, rows string) string {
	w := s.window
	l.taken = min(page.depth<<w.slack.Load(), MaxProbedRows)
	number := func(n int64) string { // a constant lets the server keep its plan, but offsets are many
		if page.depth > page.count {
			return p.param(strconv.FormatInt(n, 10))
		}
		return strconv.FormatInt(n, 10)
	}
	key := quote(s.alias, w.key.Name)
	order := " ORDER BY " + key + w.direction()
	l.last = p.ask("SELECT", key, "NULL", " FROM "+l.name+" "+quote(s.alias)+w.survival.where()+order+" OFFSET "+number(page.depth-1)+" LIMIT 1")
	if w.survival.sql != "" && slices.ContainsFunc(p.resolution.plan.scans, func(s *scan) bool { return s.whole }) {
		p.harmless = false
	}
	return fmt.Sprintf("SELECT * FROM (%s%s FETCH FIRST %s ROWS WITH TIES) page", rows, order, number(l.taken))
}

// listedColumns returns those that questions may ask of a list of s.
func (s *scan) listedColumns() string {
	var names []string
	for _, c := range s.conditions {
		names = append(names, quote(c.column))
	}
	for _, j := range s.joined {
		names = append(names, quote(j.from.Name))
	}
	if w := s.window; w != nil && w.survival != nil {
		names = append(names, quote(w.key.Name))
		for _, r := range w.survival.columns {
			if r.alias == s.alias {
				names = append(names, quote(r.column))
			}
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

func (p *probe) askJoin(c *condition) {
	j := c.join
	if !j.probes.allows() {
		return
	}
	l := p.listOf(j.source)
	if l == nil {
		return
	}
	asked, key := askedJoin{condition: c, keyed: p.keyedCondition(j.source), list: l}, "NULL"
	if asked.keyed != nil {
		key = quote(asked.keyed.column)
	}
	verb, rest := "SELECT", " FROM "+l.name
	if l.size >= 0 {
		verb, rest = "SELECT DISTINCT", rest+" WHERE "+quote(j.from.Name)+" IS NOT NULL LIMIT "+strconv.Itoa(MaxJoinedKeys+1)
	}
	asked.question = p.ask(verb, quote(j.from.Name), key, rest)
	p.joins = append(p.joins, asked)
}

// keyedCondition returns the condition of s whose values will tell keys apart, or nil.
func (p *probe) keyedCondition(s *scan) *condition {
	return s.onlyKeyed(func(c *condition) bool {
		if all, known := p.resolution.values[c]; known || c.join == nil {
			return isKeyed(all)
		}
		return p.keyedCondition(c.join.source) != nil
	})
}

func (p *probe) askClock(use *clockUse) {
	if !use.probes.allows() {
		return
	}
	for _, c := range use.comparisons {
		test, sources, ok := p.rowsOf(c.scan, c.column.Name)
		ahead := c.aheadSQL()
		if !ok || !p.bind(ahead) {
			return
		}
		var seconds, from string
		if c.scan.findsLeast(c.column.Name) {
			test.and(ahead)
			seconds, from = c.secondsSQL(""), c.scan.from()+test.where()
		} else { // past the limit, the answer is not known
			seconds = fmt.Sprintf("CASE WHEN pg_catalog.count(*) > %d THEN 'NaN' ELSE %s END", MaxProbedRows, c.secondsSQL(" FILTER (WHERE "+ahead.sql+")"))
			from = fmt.Sprintf("(SELECT %s FROM %s%s LIMIT %d) %s", quote(c.column.Name), c.scan.from(), test.where(), MaxProbedRows+1, quote(c.scan.alias))
		}
		p.waits = append(p.waits, askedWait{sources, p.ask("SELECT", seconds, "NULL", " FROM "+from)})
	}
	if use.jumps {
		p.waits = append(p.waits, askedWait{question: p.ask("SELECT", untilQuarterSQL, "NULL", "")})
	}
	p.clock = true
}

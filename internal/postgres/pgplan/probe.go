package pgplan

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// After this many overflows in a row, only one probe in as many is tried.
const patience = 16

// A probe that takes longer counts as an overflow: its table may have grown since it was planned.
const slowProbe = 50 * time.Millisecond

// values returns those of the join's column in the source's rows.
func (j *join) values(run Run, source *values) ([]value, bool) {
	for k, c := range j.source.conditions {
		if c.column != j.from.Name {
			continue
		}
		known := slices.DeleteFunc(slices.Clone(source.of[k]), func(v value) bool { return v.text == nil })
		if k != source.keyed {
			for i := range known {
				known[i].key = 0
			}
		}
		return known, source.known&(1<<k) != 0
	}
	if source.known != j.source.allConditions() {
		return nil, false // the probe might have no index
	}
	if slices.ContainsFunc(source.of, func(of []value) bool { return len(of) == 0 }) {
		return nil, true
	}
	if !run.CanProbe() {
		return nil, false
	}
	if n := j.overflows.Load(); n > patience && n%patience != 0 {
		j.overflows.Add(1)
		return nil, false
	}
	sql, args := j.probe(source)
	began := time.Now()
	rows, ok := run.Probe(sql, args)
	if !ok || len(rows) > MaxJoinedRows {
		j.overflows.Add(1)
		return nil, false
	}
	if time.Since(began) > slowProbe {
		j.overflows.Add(1)
	} else {
		j.overflows.Store(0)
	}
	return j.readRows(rows, source)
}

// probe returns a query for at least the rows that the source's scan lets through.
func (j *join) probe(source *values) (sql string, args [][]byte) {
	s, t := j.source, j.source.tables[0]
	var b strings.Builder
	b.WriteString("SELECT " + pgx.Identifier{j.from.Name}.Sanitize())
	if source.keyed >= 0 {
		b.WriteString(", " + pgx.Identifier{s.conditions[source.keyed].column}.Sanitize())
	}
	b.WriteString(" FROM ")
	if !s.whole {
		b.WriteString("ONLY ")
	}
	b.WriteString(t.RootSchema + "." + t.RootName + " WHERE true")
	for k, c := range s.conditions {
		var texts []string
		for _, v := range source.of[k] {
			if v.text != nil {
				texts = append(texts, string(v.text))
			}
		}
		column, param := pgx.Identifier{c.column}.Sanitize(), "$"+strconv.Itoa(len(args)+1)
		var tests []string
		if len(texts) == 1 {
			tests, args = append(tests, column+" = "+param), append(args, []byte(texts[0]))
		} else if len(texts) > 1 {
			tests, args = append(tests, column+" = ANY("+param+")"), append(args, []byte(formatArray(texts)))
		}
		if c.allowsNull() {
			tests = append(tests, column+" IS NULL")
		}
		b.WriteString(" AND (" + strings.Join(tests, " OR ") + ")")
	}
	return b.String() + " LIMIT " + strconv.Itoa(MaxJoinedRows+1), args
}

func (j *join) readRows(rows [][][]byte, source *values) ([]value, bool) {
	var keysOf map[string][]int
	if source.keyed >= 0 {
		keysOf = map[string][]int{}
		for _, v := range source.of[source.keyed] {
			keysOf[string(v.text)] = append(keysOf[string(v.text)], v.key)
		}
	}
	type pair struct {
		text string
		key  int
	}
	seen := map[pair]bool{}
	var found []value
	for _, row := range rows {
		if row[0] == nil {
			continue
		}
		text, ok := j.from.kind().Canonical(string(row[0]))
		keys := []int{0}
		if keysOf != nil {
			keys = keysOf[string(row[1])]
		}
		if !ok || len(keys) == 0 {
			return nil, false
		}
		for _, key := range keys {
			if p := (pair{string(text), key}); !seen[p] {
				seen[p] = true
				found = append(found, value{text, key})
			}
		}
	}
	return found, true
}

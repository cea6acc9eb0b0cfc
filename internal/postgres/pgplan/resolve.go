package pgplan

import (
	"fmt"
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A Run is one execution of a query.
type Run interface {
	// Argument returns the text of parameter n, counted from 1; nil is NULL.
	Argument(n int) (text []byte, known bool)
	// Register makes sure that later commits are published for shapes.
	Register(shapes []pgshape.Shape) error
	// CanProbe is false if the query has been sent, since probes must come before it.
	CanProbe() bool
	// Probe runs a query with text arguments and results, as the query will be run.
	Probe(sql string, args [][]byte) (rows Rows, ok bool)
}

// A Dependency is a table's shapes with the values compared.
type Dependency struct {
	Shapes  *TableShapes
	Matches []Match // none if no column is compared, or if no row can match

	returned *returned
}

// A Match is one combination of values.
type Match struct {
	Detail string
	Key    int // from 1, the only key of the batch that it matters to; or 0
}

// A value is one that a condition lets through; nil is NULL.
type value struct {
	text []byte
	key  int
}

// values holds, for each condition of a scan, what it lets through in one run.
type values struct {
	known uint64 // a mask of conditions
	of    [][]value
	keyed int // the condition whose values belong to keys, or -1
}

// Resolve returns what a run depends on, with at most about room matches. Where
// a condition compares a column with exactly the given keys, each match belongs to one of them.
//
// Probes come before the query and after their source's shape is registered. If
// a probe's answer changes before the query runs, that commit ends the entry, and
// does so before any later commit to a row that the probe missed.
func (p *Plan) Resolve(run Run, keys []string, room int) ([]Dependency, error) {
	if err := run.Register(p.shapes); err != nil {
		return nil, fmt.Errorf("it reads %s: %w", p.tableNames(), err)
	}
	dependencies := make([]Dependency, len(p.scans))
	found := make([]values, len(p.scans))
	keyLists := map[int]bool{} // the first parameter of each list that equals the keys
	for i, s := range p.scans {
		v := values{of: make([][]value, len(s.conditions)), keyed: -1}
		for k, c := range s.conditions {
			var known bool
			if c.join != nil {
				v.of[k], known = c.join.values(run, &found[c.join.source.position])
			} else {
				v.of[k], known = c.values(run, keys)
				if len(v.of[k]) > 0 && v.of[k][0].key != 0 {
					keyLists[c.operands[0].param] = true
				}
			}
			if known {
				v.known |= 1 << k
			}
		}
		v.fit(min(MaxValues, room/len(s.tables)))
		shapes := s.shapesFor(v.known)
		if v.known != s.allConditions() {
			if err := run.Register(shapes.allShapes()); err != nil {
				return nil, fmt.Errorf("it reads %s: %w", shapes.Table, err)
			}
		}
		dependencies[i] = Dependency{Shapes: shapes, Matches: v.matches(s, shapes)}
		if keys == nil {
			dependencies[i].returned = s.returned
		}
		found[i] = v
		room -= len(dependencies[i].Matches) * len(s.tables)
	}
	if len(keyLists) > 1 { // one of them does so by chance
		for _, d := range dependencies {
			for i := range d.Matches {
				d.Matches[i].Key = 0
			}
		}
	}
	return dependencies, nil
}

func (c *condition) values(run Run, keys []string) ([]value, bool) {
	var all []value
	fromParams := false
	for _, o := range c.operands {
		if o.param == 0 {
			all = append(all, value{text: o.value})
			continue
		}
		fromParams = true
		argument, known := run.Argument(o.param)
		if !known {
			return nil, false
		}
		if argument == nil {
			continue // nothing equals NULL
		}
		if o.through != "" { // the answer depends on the server's locale
			if !run.CanProbe() {
				return nil, false
			}
			rows, ok := run.Probe("SELECT "+o.through+"($1::text)", [][]byte{argument})
			if !ok {
				return nil, false
			}
			argument = rows[0][0]
		}
		texts := []string{string(argument)}
		if o.array {
			if texts, known = parseArray(texts[0]); !known {
				return nil, false
			}
		}
		for _, text := range texts {
			canonical, known := c.kind.Canonical(text)
			if !known {
				return nil, false
			}
			all = append(all, value{text: canonical})
		}
	}
	if fromParams && len(keys) > 0 && len(all) == len(keys) {
		assignKeys(all, keys)
	}
	return all, true
}

// assignKeys gives each value its key, if they are the same set.
func assignKeys(all []value, keys []string) {
	numbers := make(map[string]int, len(keys))
	for i, key := range keys {
		numbers[key] = i + 1
	}
	assigned := slices.Clone(all)
	for i, v := range all {
		if assigned[i].key = numbers[string(v.text)]; assigned[i].key == 0 {
			return
		}
		delete(numbers, string(v.text))
	}
	copy(all, assigned)
}

// fit forgets the conditions with the most values until their combinations are
// within limit, and finds the one that tells keys apart.
func (v *values) fit(limit int) {
	for v.known != 0 {
		combinations, largest := 1, -1
		for k, of := range v.of {
			if v.known&(1<<k) == 0 {
				continue
			}
			combinations = min(combinations*len(of), MaxValues+1)
			if largest < 0 || len(of) > len(v.of[largest]) {
				largest = k
			}
		}
		if combinations <= limit {
			break
		}
		v.known &^= 1 << largest
	}
	for k, of := range v.of {
		if v.known&(1<<k) == 0 || len(of) == 0 || of[0].key == 0 {
			continue
		}
		if v.keyed >= 0 { // two lists look like the keys, and only one may be
			v.keyed = -1
			return
		}
		v.keyed = k
	}
}

func (v *values) matches(s *scan, shapes *TableShapes) []Match {
	compared := shapes.Each[0].Compared
	for k, of := range v.of {
		if v.known&(1<<k) != 0 && len(of) == 0 {
			return nil
		}
	}
	var matches []Match
	combination := make([][]byte, len(compared))
	var fill func(position, key int)
	fill = func(position, key int) {
		if position == len(compared) {
			matches = append(matches, Match{pgshape.Detail(combination...), key})
			return
		}
		k := slices.IndexFunc(s.conditions, func(c *condition) bool { return c.column == compared[position] })
		for _, value := range v.of[k] {
			combination[position] = value.text
			if k == v.keyed {
				key = value.key
			}
			fill(position+1, key)
		}
	}
	if len(compared) > 0 {
		fill(0, 0)
	}
	return matches
}

// CanNarrow reports whether the query's result could make d narrower.
func (d Dependency) CanNarrow() bool { return d.returned != nil }

// Narrow returns what may replace d once the query has returned rows, as they
// came from the server.
func (d Dependency) Narrow(rows [][][]byte) []Dependency {
	if d.returned == nil || len(rows) > MaxReturned {
		return []Dependency{d}
	}
	details, ok := d.returned.details(rows)
	if !ok {
		return []Dependency{d}
	}
	matches := make([]Match, len(details))
	for i, detail := range details {
		matches[i].Detail = detail
	}
	return []Dependency{{Shapes: d.Shapes.deciding, Matches: d.Matches}, {Shapes: d.Shapes.rows, Matches: matches}}
}

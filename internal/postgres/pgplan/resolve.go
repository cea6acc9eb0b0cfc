package pgplan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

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
	// Probe runs a statement as the query will be run.
	Probe(Probe) (rows Rows, ok bool)
	// CanSendAlong reports whether a probe can go just before the query, in its round trip.
	CanSendAlong(Probe) bool
	// SeesResult reports whether the query's result is likely to be given to Narrow.
	SeesResult() bool
}

// A Dependency is a table's shapes with the values compared.
type Dependency struct {
	Shapes  *TableShapes
	Matches []Match // none if no column is compared, or if no row can match
}

// A Match is one combination of values.
type Match struct {
	Detail string
	Key    int // from 1, the only key of the batch that it matters to; or 0
}

// A Resolution is what one run depends on.
type Resolution struct {
	// Dependencies hold whatever the result is.
	Dependencies []Dependency
	// Varies says how the query reads the clock or draws random values, unless Holds is known.
	Varies string
	// Holds is how long the clock cannot change the result, from a time after the run began. It may be Forever.
	Holds time.Duration
	// Along is a probe to send just before the query, or nil. Narrow takes its answer.
	Along *Probe

	plan      *Plan
	room      int
	values    values
	pages     map[*scan]page
	windows   map[*scan]pgshape.Interval // as far as a probe has found them
	ranges    map[armColumn]pgshape.Interval
	trigrams  map[*arm][]byte // of its pattern
	masks     map[*arm]mask   // of Dependencies
	awaited   []*condition    // joins whose values are to come from the result
	along     *probe
	canNarrow bool
}

type armColumn struct {
	arm    *arm
	column *column
}

// The buckets of one range, and of all the combinations that a range is a part of. Fewer cover more.
const (
	maxBuckets         = 160
	maxCombinedBuckets = 512
)

// Resolve returns what a run depends on, with at most about room matches. Where
// a condition compares a column with exactly the given keys, each match belongs to one of them.
//
// A probe comes before the query and after the shapes are registered. If
// its answer changes before the query runs, that commit ends the entry, and
// does so before any later commit to a row that the probe missed.
func (p *Plan) Resolve(run Run, keys []string, room int) (*Resolution, error) {
	if err := run.Register(p.shapes); err != nil {
		return nil, fmt.Errorf("it reads %s: %w", p.tableNames(), err)
	}
	r := &Resolution{
		Varies: p.Varies, Holds: Forever, plan: p, room: room, values: values{}, pages: map[*scan]page{},
		windows: map[*scan]pgshape.Interval{}, ranges: map[armColumn]pgshape.Interval{}, masks: map[*arm]mask{},
		trigrams: map[*arm][]byte{},
	}
	r.readArguments(run, keys)
	seesResult := keys == nil && run.SeesResult()
	r.probe(run, seesResult)
	for _, s := range p.scans {
		r.values.passOn(s)
		for _, a := range s.arms {
			some := r.values.fit(&a.selection, min(MaxValues, room))
			if some != a.allConditions() {
				if err := run.Register(a.allShapes(some)); err != nil {
					return nil, fmt.Errorf("it reads %s: %w", s.name(), err)
				}
			}
			d := r.dependency(a, r.values, some, r.window(s), room)
			r.Dependencies, r.masks[a], room = append(r.Dependencies, d), some, room-len(d.Matches)
			_, paged := r.pages[s]
			r.canNarrow = r.canNarrow || seesResult && (r.awaited != nil || r.along != nil || r.plan.hasStandIn || d.Shapes.deciding != nil || paged && s.window.field >= 0)
		}
	}
	return r, nil
}

// readArguments reads all that is needed of them, since the caller may reuse them once the query is sent.
func (r *Resolution) readArguments(run Run, keys []string) {
	keyLists := map[int]bool{} // the first parameter of each list that equals the keys
	for _, s := range r.plan.scans {
		if s.window != nil && keys == nil {
			if p, ok := s.window.page(run); ok {
				r.pages[s] = p
			}
		}
		r.readOperands(run, &s.selection, keys, keyLists)
		for _, a := range s.arms {
			r.readOperands(run, &a.selection, keys, keyLists)
			if a.pattern != nil {
				r.trigrams[a] = a.pattern.bucket(run)
			}
			for _, b := range a.bounds {
				r.ranges[armColumn{a, b.column}] = r.rangeOf(a, b.column).Intersect(b.interval(run))
			}
		}
	}
	if len(keyLists) > 1 { // one of them does so by chance
		for _, all := range r.values {
			for i := range all {
				all[i].key = 0
			}
		}
	}
}

func (r *Resolution) readOperands(run Run, s *selection, keys []string, keyLists map[int]bool) {
	for _, c := range s.conditions {
		if _, done := r.values[c]; done || c.join != nil {
			continue
		}
		if all, known := c.values(run, keys); known {
			r.values[c] = all
		}
		if isKeyed(r.values[c]) {
			keyLists[c.operands[0].param] = true
		}
	}
}

// passOn gives values to the joins of s whose sources have a condition on the same column.
func (v values) passOn(s *scan) {
	for _, c := range s.conditions {
		if c.join == nil {
			continue
		}
		given := c.join.given()
		all, known := v[given]
		if !known {
			continue
		}
		v[c] = slices.DeleteFunc(slices.Clone(all), func(one value) bool { return one.text == nil })
		if v.keyed(&c.join.source.selection) != given {
			for i := range v[c] {
				v[c][i].key = 0
			}
		}
	}
}

func (r *Resolution) rangeOf(a *arm, c *column) pgshape.Interval {
	if i, ok := r.ranges[armColumn{a, c}]; ok {
		return i
	}
	return pgshape.Everything
}

func (r *Resolution) window(s *scan) pgshape.Interval {
	if i, ok := r.windows[s]; ok {
		return i
	}
	return pgshape.Everything
}

// dependency returns that of an arm which is narrowed by some of its conditions, and by its window, a range or a pattern.
func (r *Resolution) dependency(a *arm, v values, some mask, window pgshape.Interval, room int) Dependency {
	windowed, ranged := a.orderings(some)
	ordered := cmp.Or(ranged, windowed)
	if windowed != nil && window != pgshape.Everything {
		ordered = windowed
	}
	var buckets [][]byte
	if a.searches(ordered) {
		buckets = [][]byte{r.trigrams[a]}
	} else if ordered != nil {
		interval := r.rangeOf(a, ordered)
		if ordered == windowed {
			interval = interval.Intersect(window)
		}
		buckets = interval.Buckets(min(maxBuckets, min(room, maxCombinedBuckets)/max(1, v.combinations(&a.selection, some))))
	}
	shapes := a.shapesFor(variant{some, ordered})
	return Dependency{shapes, v.matches(&a.selection, shapes.Each[0], buckets)}
}

// Shapes returns all that the run has registered, also those that it turned out not to depend on.
func (r *Resolution) Shapes() []pgshape.Shape {
	shapes := slices.Clip(r.plan.shapes)
	for a, some := range r.masks {
		if some != a.allConditions() {
			shapes = append(shapes, a.allShapes(some)...)
		}
	}
	return shapes
}

// CanNarrow reports whether the query's result could make the dependencies narrower.
func (r *Resolution) CanNarrow() bool { return r.canNarrow }

// Narrow returns what may replace the Dependencies once the query has run. Its result, or the
// answer to Along, is nil if it is not known. It uses only shapes that were registered before the query.
func (r *Resolution) Narrow(result Result, answer *Answer) (narrowed []Dependency) {
	if r.along != nil && answer != nil {
		r.along.read(*answer)
	}
	v, room := r.values, r.room
	for _, c := range r.awaited {
		if _, known := v[c]; known || result == nil {
			continue
		}
		if all, known := c.join.inResult(result); known {
			v[c] = all
		}
	}
	for _, s := range r.plan.scans {
		if d, ok := r.byStandIn(s, result); ok {
			narrowed, room = append(narrowed, d), room-len(d.Matches)
			continue
		}
		v.passOn(s)
		window := r.window(s)
		if p, ok := r.pages[s]; ok && result != nil {
			window = window.Intersect(s.window.inResult(p, result))
		}
		var returned Dependency
		known := false
		if s.returned != nil && result != nil {
			returned.Matches, known = s.returned.matches(result)
		}
		for _, a := range s.arms {
			some := r.masks[a]
			if all := a.allConditions(); v.fit(&a.selection, min(MaxValues, room)) == all {
				some = all
			}
			d := r.dependency(a, v, some, window, room)
			if known && d.Shapes.deciding != nil {
				d.Shapes, returned.Shapes = d.Shapes.deciding, d.Shapes.rows
			}
			narrowed, room = append(narrowed, d), room-len(d.Matches)
		}
		if returned.Shapes != nil {
			narrowed, room = append(narrowed, returned), room-len(returned.Matches)
		}
	}
	return narrowed
}

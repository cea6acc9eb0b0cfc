package pgplan

import (
	"cmp"
	"slices"
	"sync"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

const (
	maxConditions = 8 // that narrow one scan
	maxArms       = 8 // of an OR across columns
)

// A selection is the rows for which all its conditions and bounds hold, and that match its pattern.
type selection struct {
	conditions []*condition // at most one for each column
	bounds     []bound
	pattern    *pattern // or nil
}

// An arm is one of the selections that together hold every row of a scan that matters.
// A scan has several if it tests for an OR across columns. Each has shapes of its own.
type arm struct {
	selection
	scan *scan

	mu        sync.Mutex // protects byVariant
	byVariant map[variant]*TableShapes
}

// readConditions finds what s compares with constants and parameters.
func (a *analysis) readConditions(s *scan) {
	var others []pgtext.Tokens
	s.selection, others = a.readSelection(s, s.conjuncts)
	s.filtered = s.uneven || len(others) > 0 || len(s.bounds) > 0 || s.pattern != nil
	s.selection = s.byKeyAlone(s.tables[0])
	for _, e := range others {
		if s.either == nil {
			s.either = a.readEither(s, e)
		}
	}
}

// readSelection also returns the conjuncts of which it has made nothing.
func (a *analysis) readSelection(s *scan, conjuncts []pgtext.Tokens) (found selection, others []pgtext.Tokens) {
	for _, e := range conjuncts {
		if b, ok := a.readBound(s, e); ok {
			found.bounds = append(found.bounds, b)
		} else if p := a.readPattern(s, e); p != nil {
			found.pattern = cmp.Or(found.pattern, p)
		} else if !found.add(a.alternatives(s, e)) {
			others = append(others, e)
		}
	}
	return found, others
}

// readEither reads an OR in which every part selects something.
func (a *analysis) readEither(s *scan, e pgtext.Tokens) (either []selection) {
	parts := split(e, "or")
	if len(parts) < 2 || len(parts) > maxArms {
		return nil
	}
	for _, part := range parts {
		found, _ := a.readSelection(s, splitAnd(part))
		if found.conditions == nil && found.bounds == nil && found.pattern == nil {
			return nil
		}
		either = append(either, found)
	}
	return either
}

// add reports false if c is nil, or if there is no place for it.
func (s *selection) add(c *condition) bool {
	if c == nil || len(s.conditions) == maxConditions || s.condition(c.column) != nil {
		return false
	}
	s.conditions = append(slices.Clip(s.conditions), c)
	return true
}

// byKeyAlone leaves only the primary key, if s compares that. Without REPLICA IDENTITY FULL
// the WAL has only the old row's key, so a shape that compares more would be ended as a whole.
func (s selection) byKeyAlone(t *table) selection {
	key := t.uniqueWithin(s.compared(s.allConditions()))
	if key == nil || !key.Primary {
		return s
	}
	outsideKey := func(c *condition) bool { return !slices.Contains(key.Columns, c.column) }
	return selection{conditions: slices.DeleteFunc(slices.Clone(s.conditions), outsideKey)}
}

// makeArms is called once s has all its conditions.
func (s *scan) makeArms() {
	if s.either == nil || s.isUnique() {
		s.arms = []*arm{{selection: s.selection, scan: s}}
		return
	}
	for _, part := range s.either {
		both := selection{s.conditions, slices.Concat(s.bounds, part.bounds), cmp.Or(part.pattern, s.pattern)}
		for _, c := range part.conditions {
			both.add(c)
		}
		s.arms = append(s.arms, &arm{selection: both.byKeyAlone(s.tables[0]), scan: s})
	}
}

func (s *selection) condition(column string) *condition {
	if i := slices.IndexFunc(s.conditions, func(c *condition) bool { return c.column == column }); i >= 0 {
		return s.conditions[i]
	}
	return nil
}

// A mask has a bit for each of a selection's conditions.
type mask uint16

func (m mask) has(i int) bool { return m&(1<<i) != 0 }

func (s *selection) allConditions() mask { return 1<<len(s.conditions) - 1 }

// compared returns the columns that some of the conditions compare as they are.
func (s *selection) compared(some mask) (columns []string) {
	for i, c := range s.conditions {
		if some.has(i) && !c.folded {
			columns = append(columns, c.column)
		}
	}
	return columns
}

// isUnique guides choices between safe answers. Each combination of values probably selects one row.
func (s *scan) isUnique() bool { return s.tables[0].uniqueWithin(s.compared(s.allConditions())) != nil }

// isSingle reports whether s is sure to let one row through at most.
func (s *scan) isSingle() bool {
	var fixed []string
	for _, c := range s.conditions {
		oneValue := len(c.operands) == 1 && !c.operands[0].array && !c.allowsNull()
		if !c.folded && (oneValue || c.join != nil && c.join.source.isSingle()) {
			fixed = append(fixed, c.column)
		}
	}
	return !s.whole && s.tables[0].hasKeyWithin(fixed)
}

func (c *condition) allowsNull() bool {
	return slices.ContainsFunc(c.operands, func(o operand) bool { return o.param == 0 && o.value == nil })
}

func (c *condition) takesParam() bool {
	return slices.ContainsFunc(c.operands, func(o operand) bool { return o.param > 0 })
}

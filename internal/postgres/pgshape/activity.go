package pgshape

import "slices"

// An Activity counts the rows of a table in which one column has changed.
type Activity struct {
	Table  uint32 `json:"table"`
	Column []byte `json:"column,omitempty"` // none for an INSERT or a DELETE; * where the old row was not sent
	Rows   int64  `json:"rows"`
}

// count notes a change, after t.changed has been set for it.
func (t *table) count(c change) {
	if t.activity == nil {
		t.activity = map[string]int64{}
	}
	switch {
	case !c.update:
		t.activity[""]++
	case !c.whole:
		t.activity["*"]++
	default:
		for i, changed := range t.changed {
			if changed {
				t.activity[t.relation.Columns[i].Name]++
			}
		}
	}
}

// TakeActivity returns up to limit of what has been counted since the last call.
func (m *Matcher) TakeActivity(limit int) (all []Activity) {
	for _, t := range m.tables {
		if t.activity == nil || len(all) >= limit {
			continue
		}
		var read []uint32 // the table itself, or what it is a partition of
		for _, b := range t.shapes {
			if !slices.Contains(read, b.shape.Table) {
				read = append(read, b.shape.Table)
			}
		}
		for _, oid := range read {
			for column, rows := range t.activity {
				all = append(all, Activity{oid, []byte(column), rows})
			}
		}
		t.activity = nil
	}
	return all
}

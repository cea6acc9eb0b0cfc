package pgplan

import (
	"maps"
	"reflect"
	"slices"
)

// mergePartitions makes one scan of those that together read a partitioned table,
// so that a join with that table is recognised.
func (a *analysis) mergePartitions() {
	for n := range a.tree.all() {
		if !n.is("Append") {
			continue
		}
		var members []*scan
		for _, s := range a.scans {
			if s.node.parent == n && s.node.isInput() {
				members = append(members, s)
			}
		}
		if !areAllPartitions(n, members) {
			continue
		}
		first := members[0]
		for _, s := range members[1:] {
			first.tables = append(first.tables, s.tables[0])
			first.readsAll = first.readsAll || s.readsAll
			maps.Copy(first.read, s.read)
		}
		first.whole = true
		a.scans = slices.DeleteFunc(a.scans, func(s *scan) bool { return slices.Contains(members[1:], s) })

		// Above the Append its columns go by the stem of the partitions' aliases,
		// unless the query uses that alias twice.
		stem := withoutSuffix(first.alias)
		for other := range a.tree.all() {
			if alias := other.labels["Alias"]; (alias == stem || withoutSuffix(alias) == stem) && other.parent != n {
				stem = ""
				break
			}
		}
		first.node, first.alias = n, stem
	}
}

// areAllPartitions reports whether the inputs of an Append are each partition of
// one table, once and under the same conditions. Those of a UNION are not.
func areAllPartitions(n *node, members []*scan) bool {
	inputs := 0
	for _, child := range n.children {
		if child.isInput() {
			inputs++
		}
	}
	if len(members) == 0 || len(members) != inputs || members[0].tables[0].Partitions != inputs {
		return false
	}
	first, seen := members[0], map[uint32]bool{}
	for _, s := range members {
		t := s.tables[0]
		if seen[t.OID] || t.RootSchema != first.tables[0].RootSchema || t.RootName != first.tables[0].RootName ||
			s.renamed || s.alias == withoutSuffix(s.alias) || withoutSuffix(s.alias) != withoutSuffix(first.alias) ||
			!reflect.DeepEqual(s.conditions, first.conditions) {
			return false
		}
		seen[t.OID] = true
	}
	return true
}

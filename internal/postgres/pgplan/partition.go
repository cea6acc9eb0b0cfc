package pgplan

import (
	"maps"
	"slices"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// mergePartitions makes one scan of those that together read a partitioned table, so
// that it has one shape, and so that a join with it is recognised.
func (a *analysis) mergePartitions() {
	for n := range a.tree.all() {
		if !n.is("Append") {
			continue
		}
		isMember := func(s *scan) bool { return s.node.parent == n && s.node.isInput() && !s.whole }
		members := slices.DeleteFunc(slices.Clone(a.scans), func(s *scan) bool { return !isMember(s) })
		if !areAllPartitions(n, members) {
			continue
		}
		first := members[0]
		merged := &scan{node: n, alias: a.aliasAbove(n, first), whole: true, read: set{}}
		merged.conjuncts = first.conjunctsAs(merged.alias)
		for _, s := range members {
			merged.tables = append(merged.tables, s.tables[0])
			merged.readsAll = merged.readsAll || s.readsAll
			maps.Copy(merged.read, s.read)
			own := s.conjunctsAs(merged.alias)
			merged.conjuncts = slices.DeleteFunc(merged.conjuncts, func(e pgtext.Tokens) bool {
				return !slices.ContainsFunc(own, func(other pgtext.Tokens) bool { return sameTokens(e, other) })
			})
		}
		merged.uneven = slices.ContainsFunc(members, func(s *scan) bool { return len(s.conjuncts) != len(merged.conjuncts) })
		a.scans[slices.Index(a.scans, first)] = merged
		a.scans = slices.DeleteFunc(a.scans, isMember)
	}
}

// aliasAbove returns what the columns of an Append go by: the stem of its partitions'
// aliases. If the query uses that alias twice, it returns one that the plan does not have.
func (a *analysis) aliasAbove(n *node, first *scan) string {
	stem := withoutSuffix(first.alias)
	for other := range a.tree.all() {
		if alias := other.labels["Alias"]; (alias == stem || withoutSuffix(alias) == stem) && other.parent != n {
			return "larder " + first.alias
		}
	}
	return stem
}

// conjunctsAs returns the conjuncts of s with another alias for it.
func (s *scan) conjunctsAs(alias string) []pgtext.Tokens {
	renamed := make([]pgtext.Tokens, len(s.conjuncts))
	for k, e := range s.conjuncts {
		renamed[k] = slices.Clone(e)
		for i, t := range e {
			if t.IsName() && t.Text == s.alias && e.At(i+1).Is(".") && !e.At(i-1).Is("::") {
				renamed[k][i].Kind, renamed[k][i].Text = pgtext.Quoted, alias
			}
		}
	}
	return renamed
}

// areAllPartitions reports whether the inputs of an Append are each partition of one table, once.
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
		differs := func(c column) bool {
			other := first.tables[0].column(c.Name)
			return other == nil || (other.Generated == "") != (c.Generated == "")
		}
		if seen[t.OID] || t.RootOID != first.tables[0].RootOID || slices.ContainsFunc(t.Columns, differs) ||
			s.renamed || s.alias == withoutSuffix(s.alias) || withoutSuffix(s.alias) != withoutSuffix(first.alias) {
			return false
		}
		seen[t.OID] = true
	}
	return true
}

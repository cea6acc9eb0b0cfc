package pgplan

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// A node is one step of a plan.
type node struct {
	labels      map[string]string          // properties that are not expressions
	expressions map[string][]pgtext.Tokens // all others, known or not
	parent      *node
	children    []*node
}

var labelKeys = setOf(`Node Type,Parent Relationship,Subplan Name,Relation Name,Schema,Alias,Index Name,CTE Name,
Function Name,Table Function Name,Join Type,Strategy,Partial Mode,Scan Direction,Command,Operation`, ",")

var tableScans = setOf("Seq Scan,Sample Scan,Index Scan,Index Only Scan", ",")

// otherNodes read no table themselves.
var otherNodes = setOf(`Result,ProjectSet,Append,Merge Append,Recursive Union,Nested Loop,Merge Join,Hash Join,Hash,
Subquery Scan,Function Scan,Table Function Scan,Values Scan,CTE Scan,WorkTable Scan,Materialize,Memoize,Sort,
Incremental Sort,Group,Aggregate,WindowAgg,Unique,SetOp,Limit,Gather,Gather Merge`, ",")

func setOf(list, separator string) set {
	s := set{}
	for item := range strings.SplitSeq(list, separator) {
		s[strings.TrimSpace(item)] = true
	}
	return s
}

func parseTree(explained []byte) (*node, error) {
	var plans []struct{ Plan map[string]any }
	if err := json.Unmarshal(explained, &plans); err != nil || len(plans) != 1 {
		return nil, unfollowable("its plan is not in a known form")
	}
	return newNode(plans[0].Plan, nil), nil
}

func newNode(properties map[string]any, parent *node) *node {
	n := &node{labels: map[string]string{}, expressions: map[string][]pgtext.Tokens{}, parent: parent}
	for key, value := range properties {
		switch {
		case key == "Plans":
			children, _ := value.([]any)
			for _, child := range children {
				childProperties, _ := child.(map[string]any)
				n.children = append(n.children, newNode(childProperties, n))
			}
		case labelKeys[key]:
			n.labels[key], _ = value.(string)
		default:
			n.addExpressions(key, value)
		}
	}
	return n
}

func (n *node) addExpressions(key string, value any) {
	switch value := value.(type) {
	case string:
		n.expressions[key] = append(n.expressions[key], pgtext.Split(value))
	case []any:
		for _, item := range value {
			n.addExpressions(key, item)
		}
	case map[string]any:
		for _, item := range value {
			n.addExpressions(key, item)
		}
	}
}

func (n *node) kind() string { return n.labels["Node Type"] }

func (n *node) is(kinds ...string) bool { return n != nil && slices.Contains(kinds, n.kind()) }

func (n *node) isJoin() bool { return n.is("Nested Loop", "Hash Join", "Merge Join") }

func (n *node) role() string { return n.labels["Parent Relationship"] }

// isInput reports whether n's rows go to its parent, and not into an expression.
func (n *node) isInput() bool {
	return n.role() == "Outer" || n.role() == "Inner" || n.role() == "Member" || n.role() == "Subquery"
}

// input returns the child that has this role, or nil.
func (n *node) input(role string) *node {
	if i := slices.IndexFunc(n.children, func(child *node) bool { return child.role() == role }); i >= 0 {
		return n.children[i]
	}
	return nil
}

// isKept reports whether n is the side of an outer, semi or anti join whose rows that join keeps or picks from.
func (n *node) isKept() bool {
	switch n.parent.labels["Join Type"] {
	case "Left", "Semi", "Anti":
		return n.role() == "Outer"
	case "Right", "Right Semi", "Right Anti":
		return n.role() == "Inner"
	}
	return false
}

// otherSide returns the other input of the join that n is an input of.
func (n *node) otherSide() *node {
	if n.role() == "Outer" {
		return n.parent.input("Inner")
	}
	return n.parent.input("Outer")
}

// alwaysPasses reports whether n's parent is an outer join that gives at least one row for each of n's.
func (n *node) alwaysPasses() bool {
	kind := n.parent.labels["Join Type"]
	return (kind == "Left" || kind == "Right") && n.isKept() && n.parent.expressions["Filter"] == nil
}

// seesOuterRow reports whether n may be run for each row of another step, with that row's values.
func (n *node) seesOuterRow() bool {
	for ; n != nil; n = n.parent {
		if n.role() == "SubPlan" || n.role() == "Inner" && n.parent.is("Nested Loop") {
			return true
		}
	}
	return false
}

// all yields n and the nodes below it.
func (n *node) all() iter.Seq[*node] {
	return func(yield func(*node) bool) { n.walk(yield) }
}

func (n *node) walk(yield func(*node) bool) bool {
	return yield(n) && !slices.ContainsFunc(n.children, func(child *node) bool { return !child.walk(yield) })
}

// each yields n's expressions, with their keys.
func (n *node) each() iter.Seq2[string, pgtext.Tokens] {
	return func(yield func(string, pgtext.Tokens) bool) {
		for key, expressions := range n.expressions {
			for _, e := range expressions {
				if !yield(key, e) {
					return
				}
			}
		}
	}
}

// within reports whether n is other or lies below it.
func (n *node) within(other *node) bool {
	for ; n != nil; n = n.parent {
		if n == other {
			return true
		}
	}
	return false
}

func findScans(tree *node) ([]*scan, error) {
	var scans []*scan
	for n := range tree.all() {
		switch {
		case tableScans[n.kind()]:
			scans = append(scans, &scan{node: n, alias: n.labels["Alias"], read: set{}})
		case n.is("ModifyTable"):
			return nil, unfollowable("it writes")
		case n.is("LockRows"):
			return nil, unfollowable("it locks rows")
		case n.is("Foreign Scan"):
			return nil, unfollowable("it reads a foreign table")
		case !otherNodes[n.kind()]:
			return nil, unfollowablef("its plan has a step that Larder does not know: %s", n.kind())
		}
	}
	if len(scans) > MaxPartitions {
		return nil, unfollowablef("it reads more than %d tables and partitions", MaxPartitions)
	}
	return scans, nil
}

// withoutSuffix undoes the _1, _2 with which a plan makes aliases distinct.
func withoutSuffix(alias string) string {
	if stem, ok := strings.CutSuffix(strings.TrimRight(alias, "0123456789"), "_"); ok {
		return stem
	}
	return alias
}

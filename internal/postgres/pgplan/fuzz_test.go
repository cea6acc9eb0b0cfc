package pgplan

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// analyse reads the plan of a scan of t(a int, b text, c bool) with one filter.
func analyse(t *testing.T, filter string) *Plan {
	t.Helper()
	explained, err := json.Marshal([]map[string]map[string]string{{"Plan": {"Node Type": "Seq Scan", "Alias": "t", "Filter": filter}}})
	if err != nil {
		t.Fatal(err)
	}
	tree, err := parseTree(explained)
	if err != nil {
		t.Fatal(err)
	}
	columns := []column{{Name: "a", Type: 23}, {Name: "b", Type: 25}, {Name: "c", Type: 16}}
	s := &scan{node: tree, alias: "t", read: set{}, tables: []*table{{Name: "t", Columns: columns}}}
	p, err := (&analysis{tree: tree, scans: []*scan{s}, words: &words{}, params: []uint32{23, 25, 1007}}).plan()
	if err != nil {
		return &Plan{Unfollowable: err.Error()}
	}
	return p
}

func FuzzConditions(f *testing.F) {
	for _, seed := range []string{
		"((t.a = $101) AND ((t.b)::text = 'it''s'::text) AND (NOT t.c))", "(t.a = ANY ($103))", "(t.a = ANY (ARRAY[$101, 2]))",
		`(t.b = ANY ('{x,"y,\"z",NULL}'::text[]))`, "((t.a = '-1'::integer) OR (t.a IS NULL))", "CASE WHEN t.c THEN (t.a = 1) ELSE false END",
		"(t.a = (InitPlan 1).col1)", "(hashed SubPlan 1)", "((((", "t.", "ANY",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, filter string) {
		p := analyse(t, filter)
		if p.Unfollowable != "" {
			return
		}
		for _, column := range p.shapes[0].Compared {
			if !p.scans[0].read[column] {
				t.Errorf("%s is compared and not read", column)
			}
		}
		wrapped := pgtext.Split("(" + filter + ")")
		if closing(wrapped, 0) != len(wrapped)-1 || wrapped[len(wrapped)-1].End != len(filter)+2 {
			return // no plan has brackets, quotes or comments that are left open
		}
		for _, loose := range []string{"((" + filter + ") OR (random() > 0.5))", "f((" + filter + "))", "(((" + filter + ") AND (t.a = 1)) IS NOT TRUE)"} {
			if p := analyse(t, loose); p.Unfollowable == "" && len(p.shapes[0].Compared) > 0 {
				t.Errorf("%s narrows by %v", loose, p.shapes[0].Compared)
			}
		}
	})
}

func FuzzArrays(f *testing.F) {
	f.Add(`{a,"b\"",NULL}`, "NULL")
	f.Fuzz(func(t *testing.T, x, y string) {
		parseArray(x)
		if got, ok := parseArray(formatArray([]string{x, y})); !ok || !slices.Equal(got, []string{x, y}) {
			t.Errorf("%q and %q came back as %q", x, y, got)
		}
	})
}

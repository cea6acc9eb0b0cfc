package sqlcheck

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var plant = flag.Bool("plant", false, "build the checker with each planted bug, and expect a stale result")

// Each bug replaces one piece of a file under internal.
var plantedBugs = []struct{ name, file, right, wrong string }{
	{"OR across columns narrows", "pgplan/condition.go", "c == nil, all != nil && (c.column != all.column || c.folded != all.folded):", "c == nil:"},
	{"IS FALSE is read as IS TRUE", "pgplan/condition.go", `value = "f"` + "\n\t\tcase", `value = "t"` + "\n\t\tcase"},
	{"numeric is compared as text", "pgplan/condition.go", "case c.kind.Spelled():", "case true:"},
	{"an outer join drops its unmatched rows", "pgplan/join.go", `case "Inner", "Semi", "Right Semi":`, `case "Inner", "Semi", "Right Semi", "Full":`},
	{"a join narrows below a LIMIT", "pgplan/join.go", `"Materialize", "Subquery Scan")`, `"Materialize", "Subquery Scan", "Limit")`},
	{"a union's column is its first branch's", "pgplan/join.go", "n != source && n.isUnion()", "false"},
	{"a probe leaves out partitions", "pgplan/restate.go", "if s.whole {", "if false {"},
	{"a subquery's hidden test reads nothing", "pgplan/column.go", " || a.hidesTest(s.node)", ""},
	{"a whole row reads no column", "pgplan/column.go", ` || r.column == ""`, ""},
	{"the order of a page does not matter", "pgplan/returned.go", `if key == "Output" && (`, `if key == "Sort Key" || key == "Output" && (`},
	{"an UPDATE ends only its old values", "pgshape/row.go", " || slices.ContainsFunc(b.compared, changed))", ")"},
	{"a key stands for the old row", "pgshape/row.go", " || !c.whole && !b.byKey", ""},
	{"a bound's sides do not matter", "pgplan/bound.go", "(operator[0] == '<') == (i == 0)", "operator[0] == '<'"},
	{"a comparison of rows is strict in its first column", "pgplan/bound.go", "{left, right}, false", "{left, right}, strict"},
	{"a rounded bound is strict", "pgplan/bound.go", "b.strict && form.Exact()", "b.strict"},
	{"an OR has only its first arm", "pgplan/selection.go", "range s.either {", "range s.either[:1] {"},
	{"lower case is the text itself", "pgplan/condition.go", "case c.folded:", "case false:"},
	{"a short page has a last row", "pgplan/window.go", "int64(result.Len()) < p.count", "result.Len() == 0"},
	{"a window leaves out what OFFSET skips", "pgplan/window.go", "count+offset)", "count+offset*0)"},
	{"a descending window has no NULL", "pgplan/window.go", "High: math.MaxInt64, Null: w.nullsFirst}", "High: math.MaxInt64}"},
	{"a window reaches below a window function", "pgplan/window.go", `"Materialize", "Result"):`, `"Materialize", "Result", "WindowAgg"):`},
	{"a window reaches the nullable side", "pgplan/window.go", `(step.labels["Join Type"] == "Inner" || n.isKept())`, "true"},
	{"every row survives a join", "pgplan/restate.go", "case !ok || kept.alwaysPasses():", "case true:"},
	{"a probe's filter is always whole", "pgplan/window.go", "w.survival = a.restateSurvival(s, sort.input(\"Outer\"))\n\t\t}", "w.survival = a.restateSurvival(s, sort.input(\"Outer\"))\n\t\t} else {\nw.survival = &fragment{}\n}"},
	{"a result has every joined key", "pgplan/result.go", "j.field >= 0 && a.onlyAdds(j)", "j.field >= 0"},
	{"what an outer join adds sorts nothing", "pgplan/result.go", " && a.isIgnoredAbove(branch)", ""},
	{"a subquery's columns keep their names", "pgplan/derived.go", "top == nil || a.words.calls[alias]", "top == nil"},
	{"a pattern's trigrams keep their case", "pgshape/trigram.go", "word = bytes.ToLower(word); len", "; len"},
	{"a letter can be an escape", "pgplan/pattern.go", "!pgshape.IsPunctuation(escape.value)", "false"},
	{"a stand-in tells one of many rows", "pgplan/standin.go", "!j.source.isSingle() || ", ""},
	{"a stand-in needs no key", "pgplan/standin.go", " || !t.hasKeyWithin([]string{j.to.Name})", ""},
	{"a changed table ends nothing", "pgcatalog/compare.go", "case id.kind == relation && !o.isType:", "case id.kind == relation:\n\tcase false:"},
}

// Without -plant this checks only that each bug still has its place.
func TestPlantedBugsAreCaught(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			w := &world{t: t}
			path, err := filepath.Abs(filepath.Join("..", "..", "postgres", bug.file))
			w.must(err)
			source, err := os.ReadFile(path)
			w.must(err)
			if n := strings.Count(string(source), bug.right); n != 1 {
				t.Fatalf("%s has %q %d times", bug.file, bug.right, n)
			}
			if !*plant {
				return
			}
			dir := t.TempDir()
			planted, overlay := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json")
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: planted}})
			w.must(err)
			w.must(os.WriteFile(overlay, replace, 0o600))
			w.must(os.WriteFile(planted, []byte(strings.Replace(string(source), bug.right, bug.wrong, 1)), 0o600))
			out, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-run", "TestCachedResults",
				".", "-schemas", "80").CombinedOutput() // as many as the soak has; it is meant to fail
			if !strings.Contains(string(out), "stale after") {
				t.Errorf("no stale result was found:\n%s", out)
			}
		})
	}
}

package faultcheck_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
)

func TestLoadsAreJudgedByTheBudgetOfTheFaultBeforeThem(t *testing.T) {
	at := func(kind string, from int, budget faultcheck.Budget) faultcheck.Fault {
		return faultcheck.Fault{Kind: kind, From: ms(from), To: ms(from + 200), Budget: budget}
	}
	loads := func(n, when int) []faultcheck.Time { return slices.Repeat([]faultcheck.Time{ms(when)}, n) }
	backup := func(from int) faultcheck.Fault { return at("backup", from, faultcheck.Budget{}) }
	flush, cut := at("flush", 1000, faultcheck.Budget{Refills: 1}), at("cut", 1010, faultcheck.Budget{CutOff: 1})

	for _, c := range []struct {
		name      string
		faults    []faultcheck.Fault
		loads     []faultcheck.Time
		excessive string
	}{
		{"warming up is free", []faultcheck.Fault{backup(1000)}, loads(10, 999), ""},
		{"a load after a fault that allows none", []faultcheck.Fault{backup(1000)}, loads(1, 1500), "backup"},
		{"one refill", []faultcheck.Fault{flush, backup(2000)}, loads(10, 1999), ""},
		{"more than one refill", []faultcheck.Fault{flush, backup(2000)}, loads(11, 1999), "flush"},
		{"a process is cut off for two reads, and recovers", []faultcheck.Fault{cut}, loads(50, 1100), ""},
		{"it loads more than that", []faultcheck.Fault{cut}, loads(51, 1100), "cut"},
		{"overlapping faults add their budgets", []faultcheck.Fault{flush, cut}, loads(60, 1100), ""},
		{"and are judged together", []faultcheck.Fault{flush, cut}, loads(61, 1100), "flush"},
		{"staying within another's budget counts for nothing", []faultcheck.Fault{backup(990), flush, backup(2000)}, loads(1, 2100), "backup"},
		{"one of three is over", []faultcheck.Fault{backup(1000), backup(2000), backup(3000)}, loads(99, 2100), ""},
		{"two of three are over", []faultcheck.Fault{backup(1000), backup(2000), backup(3000)}, append(loads(1, 2100), ms(3100)), "backup"},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := handMade
			run.Faults, run.QuietEntries = c.faults, 10
			report, err := run.Check(history(faultcheck.Batch{Process: "a", Loads: c.loads}))
			must(t, err)
			err = report.Err(faultcheck.Traffic{})
			if (err != nil) != (c.excessive != "") || err != nil && !strings.Contains(err.Error(), "too many loads after "+c.excessive) {
				t.Errorf("got %v, want too many loads after %q", err, c.excessive)
			}
		})
	}
}

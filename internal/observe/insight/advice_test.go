package insight

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestEachTroubleHasItsSentence(t *testing.T) {
	now := time.Now()
	ended := func(d Dependency, column string) Query {
		d.Table, d.Ended, d.Changes = "users", 40, []Change{{column, 40}}
		return Query{State: Served, Runs: 41, Reloads: 40, DependsOn: []Dependency{{Table: "teams", Wide: true}, d}}
	}
	paying := ended(Dependency{}, "name")
	paying.Hits = 4000
	for want, q := range map[string]Query{
		"Changes to users.seen_at made it load again 40 times; leave seen_at out":   ended(Dependency{}, "seen_at"),
		"Rows added to or removed from users made it load again 40 times; select":   ended(Dependency{}, AddedOrRemoved),
		"only by its key, made it load again 40 times; run `larder postgres instal": ended(Dependency{Wide: true}, Unknown),
		"a change in any row counts, so add a condition":                            ended(Dependency{Wide: true}, "name"),
		"40 times; an index would help.":                                            ended(Dependency{Advice: "An index would help."}, "name"),
		"it needs no change":                                                        paying,
		"3 of its answers would have been wrong":                                    {Wrong: 3},
		"failed: a column that it names does not exist (SQLSTATE 42703).":           {State: Failed, StateAt: now, Reason: "it failed (SQLSTATE 42703)"},
		"failed: its connection broke":                                              {State: Failed, StateAt: now, Reason: "it failed or timed out"},
		"because planning it failed: the role lacks a permission (SQLSTATE 42501);": {State: NotStored, Reason: "planning it failed (SQLSTATE 42501)"},
		"left to the database, because few are read again.":                         {State: PassedThrough, Reason: "few are read again"},
		"last only `CommitLag`, because it reads the clock.":                        {State: Served, Varies: "it reads the clock"},
	} {
		if got := q.advise(now); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for _, harmless := range []Query{
		{State: Served, Runs: 900, DependsOn: []Dependency{{Table: "teams", Wide: true, Advice: "An index would help."}}},
		{State: Failed, StateAt: now.Add(-2 * Lately), Reason: "it failed or timed out"},
		{State: PassedThrough, Passed: 1},
		{State: NotStored, Reason: ReadsNoTable},
	} {
		if got := harmless.advise(now); got != "" {
			t.Errorf("%+v has the advice %q", harmless, got)
		}
	}
}

func TestAQueryWithAdviceComesBeforeOneThatWasOnlySlowToPlan(t *testing.T) {
	now := time.Now()
	queries := []Query{
		{SQL: "slow to plan", State: Served, Lost: time.Hour},
		{SQL: "pays", State: Served, Hits: 100, Reloads: 1, DependsOn: []Dependency{{Ended: 1}}, Lost: time.Hour / 2},
		{SQL: "loses little", State: NotStored, Reason: "why", Lost: time.Second},
		{SQL: "loses much", State: NotStored, Reason: "why", Lost: time.Minute},
		{SQL: "wrong", State: Served, Wrong: 1},
	}
	adviseAndRank(queries, now)
	var got []string
	for _, q := range queries {
		got = append(got, q.SQL)
	}
	if want := []string{"wrong", "loses much", "loses little", "pays", "slow to plan"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestLongTextsAreShortenedButStayApart(t *testing.T) {
	long := strings.Repeat("é", maxSQL)
	a, b := newQuery("main", "S"+long+"a"+long+" WHERE id = ?"), newQuery("main", "S"+long+"b"+long+" WHERE id = ?")
	if a.ID == b.ID || len(a.SQL) > maxSQL+10 || !strings.HasSuffix(a.SQL, "é WHERE id = ?") || a.SQL != strings.ToValidUTF8(a.SQL, "") {
		t.Errorf("got %+v and %+v", a, b)
	}
}

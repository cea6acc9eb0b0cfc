package faultcheck_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
)

var handMade = faultcheck.Run{Seed: 7, MaxLag: 100 * time.Millisecond, CommitLag: 300 * time.Millisecond}

func ms(n int) faultcheck.Time { return faultcheck.Time(time.Duration(n) * time.Millisecond) }

func history(batches ...faultcheck.Batch) faultcheck.History {
	return func(visit func(faultcheck.Batch)) error {
		for _, b := range batches {
			visit(b)
		}
		return nil
	}
}

// readOf is a read of item:1, which also depends on version 1 of the tag #g.
func readOf(version int64, start int) faultcheck.Read {
	return faultcheck.Read{Key: "item:1", Call: "Get", Start: ms(start), Count: 1, Value: faultcheck.Value{
		Key: "item:1", Builder: "c", Built: ms(5), Rows: []faultcheck.Row{{Ref: "item:1", Version: version}, {Ref: "#g", Version: 1}},
	}}
}

func reads(process string, r ...faultcheck.Read) faultcheck.Batch {
	return faultcheck.Batch{Process: process, Reads: r}
}

// changed is a change by process a.
func changed(ref string, version int64, outcome faultcheck.Outcome, done int) faultcheck.Batch {
	return faultcheck.Batch{Process: "a", Changes: []faultcheck.Change{
		{Row: faultcheck.Row{Ref: ref, Version: version}, Call: "Invalidate", Outcome: outcome, Done: ms(done)},
	}}
}

func TestHandMadeHistoriesAreJudgedByThePromises(t *testing.T) {
	with := func(r faultcheck.Read, edit func(*faultcheck.Read)) faultcheck.Read {
		edit(&r)
		return r
	}
	syncedAt := func(at int) faultcheck.Read {
		return with(readOf(1, 30), func(r *faultcheck.Read) { r.Synced = ms(at) })
	}
	acknowledged := changed("item:1", 2, faultcheck.Acknowledged, 10)
	failed := changed("item:1", 2, faultcheck.Failed, 10)
	committed := changed("item:1", 2, faultcheck.Committed, 10)
	tracked := changed("item:1", 2, faultcheck.Tracked, 10)
	const fine faultcheck.Kind = ""

	for _, c := range []struct {
		name   string
		change faultcheck.Batch
		read   faultcheck.Batch
		want   faultcheck.Kind
	}{
		{"the writer reads the old value", acknowledged, reads("a", readOf(1, 11)), faultcheck.StaleRead},
		{"the writer's read began before Invalidate returned", acknowledged, reads("a", readOf(1, 9)), fine},
		{"the writer reads the new value", acknowledged, reads("a", readOf(2, 11)), fine},
		{"a read sees a commit not yet invalidated", acknowledged, reads("b", readOf(3, 500)), fine},
		{"another reads the old value within MaxLag", acknowledged, reads("b", readOf(1, 110)), fine},
		{"another reads the old value after MaxLag", acknowledged, reads("b", readOf(1, 111)), faultcheck.StaleRead},
		{"another reads the old value after Sync", acknowledged, reads("b", syncedAt(11)), faultcheck.StaleRead},
		{"its Sync began too early", acknowledged, reads("b", syncedAt(9)), fine},
		{"a failed invalidation binds the writer", failed, reads("a", readOf(1, 11)), faultcheck.StaleRead},
		{"a failed invalidation binds no other", failed, reads("b", readOf(1, 5000), syncedAt(11)), fine},
		{"a commit binds no one within CommitLag", committed, reads("a", readOf(1, 310)), fine},
		{"a commit binds everyone after CommitLag", committed, reads("b", readOf(1, 311)), faultcheck.StaleRead},
		{"a tracked commit binds the writer at once", tracked, reads("a", readOf(1, 11)), faultcheck.StaleRead},
		{"a tracked commit binds no read that began before it returned", tracked, reads("b", readOf(1, 10)), fine},
		{"a tracked commit binds every other process at once", tracked, reads("b", readOf(1, 11)), faultcheck.StaleRead},
		{"a dependency is old", changed("#g", 2, faultcheck.Acknowledged, 10), reads("b", readOf(1, 111)), faultcheck.StaleRead},
		{"an unrelated row changed", changed("item:2", 2, faultcheck.Acknowledged, 10), reads("a", readOf(1, 500)), fine},
		{"another key's value", acknowledged, reads("a", with(readOf(2, 11), func(r *faultcheck.Read) { r.Key = "item:2" })), faultcheck.WrongKey},
		{"a value without rows", acknowledged, reads("a", with(readOf(2, 11), func(r *faultcheck.Read) { r.Value.Rows = nil })), faultcheck.WrongKey},
		{"a Get fails", acknowledged, reads("a", with(readOf(2, 11), func(r *faultcheck.Read) { r.Err = "EOF" })), faultcheck.FailedRead},
	} {
		t.Run(c.name, func(t *testing.T) {
			report, err := handMade.Check(history(c.read, c.change)) // the order of batches is of no account
			must(t, err)
			got := fine
			if report.Broken > 0 {
				got = report.Violations[0].Kind
			}
			if err := report.Err(faultcheck.Traffic{}); got != c.want || (err == nil) != (got == fine) {
				t.Errorf("got %q, want %q: %v", got, c.want, err)
			}
		})
	}
}

func TestASlowInvalidationDoesNotHideThatOfALaterCommit(t *testing.T) {
	report, err := handMade.Check(history(
		changed("item:1", 2, faultcheck.Acknowledged, 900), changed("item:1", 3, faultcheck.Acknowledged, 10), reads("b", readOf(1, 200))))
	must(t, err)
	if report.Broken != 1 {
		t.Errorf("got %d violations, want 1", report.Broken)
	}
}

func TestAViolationComesWithTheSeedAndTheEventsThatExplainIt(t *testing.T) {
	run := handMade
	run.Faults = []faultcheck.Fault{
		{Kind: "cut link", Target: "b", From: ms(8), To: ms(400)},
		{Kind: "FLUSHALL", Target: "primary", From: ms(2000), To: ms(2001)},
	}
	report, err := run.Check(history(changed("item:1", 2, faultcheck.Acknowledged, 10), reads("b", readOf(1, 250))))
	must(t, err)
	const want = `stale read although MaxLag (100ms) had passed (seed 7)
     0.005000s  c begins to build that value
     0.008000s  fault: cut link (b) for 392ms
     0.010000s  a: Invalidate of item:1 v2 returns nil
     0.250000s  b begins Get of item:1, which returns item:1 [item:1 v1 #g v1]`
	if err := report.Err(faultcheck.Traffic{}); err == nil || err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}
}

func TestARunWithTooLittleTrafficFails(t *testing.T) {
	run := handMade
	run.Faults = make([]faultcheck.Fault, 1)
	report, err := run.Check(history(changed("item:1", 1, faultcheck.Acknowledged, 10), reads("b", readOf(1, 20)),
		faultcheck.Batch{Process: "b", Sample: &faultcheck.Sample{LocalHits: 1, RedisHits: 1}}))
	must(t, err)
	must(t, report.Err(faultcheck.Traffic{Reads: 1, LocalHits: 1, RedisHits: 1, Changes: 1, Faults: 1}))
	for what, least := range map[string]faultcheck.Traffic{
		"reads": {Reads: 2}, "local hits": {LocalHits: 2}, "Redis hits": {RedisHits: 2}, "changes": {Changes: 2}, "faults": {Faults: 2},
	} {
		if err := report.Err(least); err == nil || !strings.Contains(err.Error(), "too few "+what) {
			t.Errorf("with too few %s, got %v", what, err)
		}
	}
}

func TestFoldingReadsKeepsTheLatestAndAKilledProcessLosesOnlyItsLastBatch(t *testing.T) {
	var file bytes.Buffer
	recorder := faultcheck.NewRecorder("b", &file)
	for _, read := range []faultcheck.Read{readOf(1, 20), readOf(1, 200), readOf(1, 30), readOf(2, 210), readOf(2, 220)} {
		recorder.Read(read)
	}
	_, err := recorder.Flush(nil)
	must(t, err)
	recorder.Read(readOf(2, 300))
	_, err = recorder.Flush(nil)
	must(t, err)
	path := filepath.Join(t.TempDir(), "b")
	must(t, os.WriteFile(path, file.Bytes()[:file.Len()-3], 0o600))

	report, err := handMade.Check(func(visit func(faultcheck.Batch)) error {
		visit(changed("item:1", 2, faultcheck.Acknowledged, 10))
		return faultcheck.Files(path)(visit)
	})
	must(t, err)
	if report.Reads != 5 || report.Broken != 1 {
		t.Errorf("got %d reads and %d violations, want 5 and 1", report.Reads, report.Broken)
	}
}

func TestSteadyGrowthIsALeakAndBurstsAreNot(t *testing.T) {
	for name, c := range map[string]struct {
		sample func(i int) faultcheck.Sample
		leaks  bool
	}{
		"goroutines": {func(i int) faultcheck.Sample { return faultcheck.Sample{Goroutines: 20 + i/4} }, true},
		"heap":       {func(i int) faultcheck.Sample { return faultcheck.Sample{HeapBytes: uint64(i) << 16} }, true},
		"warming up": {func(i int) faultcheck.Sample { return faultcheck.Sample{HeapBytes: uint64(min(i, 20)) << 20} }, false},
		"bursts":     {func(i int) faultcheck.Sample { return faultcheck.Sample{Goroutines: 20 + i%2*i} }, false},
	} {
		var batches []faultcheck.Batch
		for i := range 100 {
			batches = append(batches, faultcheck.Batch{Process: "a", Sample: new(c.sample(i))})
		}
		report, err := handMade.Check(history(batches...))
		must(t, err)
		if growth := report.Growth(); len(growth) != 1 || growth[0].Leaks() != c.leaks {
			t.Errorf("%s: got %v, want Leaks to be %t", name, growth, c.leaks)
		}
	}
}

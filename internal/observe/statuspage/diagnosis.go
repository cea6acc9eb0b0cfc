package statuspage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/observe/words"
)

// relayOverdue is the threshold of the alert on the outbox, too.
const relayOverdue = 30 * time.Second

// A diagnosis finds what is wrong with a process, by comparing it with the check before.
// Its sentences quote no error, since one can name a key, a user or a host.
type diagnosis struct {
	now, before sample

	findings []finding
	wentWell map[subject]bool
}

func diagnose(before, now sample) *diagnosis {
	d := &diagnosis{now: now, before: before, wentWell: map[subject]bool{}}
	d.checkRedis()
	d.checkResponses()
	for _, t := range now.trackers {
		d.checkTracker(t, named(before.trackers, t.Name, func(t insight.Tracker) string { return t.Name }))
	}
	for _, c := range now.Caches {
		d.checkCache(c, named(before.Caches, c.Name, func(c larder.CacheStats) string { return c.Name }))
	}
	for _, j := range now.journals {
		d.checkJournal(j, named(before.journals, j.Name, func(j insight.Journal) string { return j.Name }))
	}
	d.checkQueries()
	return d
}

// named returns the element with a name, or the zero T.
func named[T any](all []T, name string, nameOf func(T) string) (found T) {
	if i := slices.IndexFunc(all, func(x T) bool { return nameOf(x) == name }); i >= 0 {
		found = all[i]
	}
	return found
}

func (d *diagnosis) add(f finding) { d.findings = append(d.findings, f) }

// count adds a finding of so many events, if there are any.
func (d *diagnosis) count(events int64, f finding) {
	if f.events = events; events > 0 {
		d.add(f)
	}
}

// counting returns a finding's describe, which puts the count and its noun between two texts.
func counting(one, many, before, after string) func(int64) string {
	return func(n int64) string { return before + words.Counted(n, one, many) + after }
}

// listed joins up to three names, and counts the rest.
func listed(names []string) string {
	const most = 3
	switch last := len(names) - 1; {
	case last >= most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	case last > 0:
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

func (d *diagnosis) checkResponses() {
	s, where := subject{kind: "responses"}, ""
	if d.now.failingRoutes != nil {
		where = ", on " + listed(d.now.failingRoutes)
	}
	d.wentWell[s] = d.now.failingRoutes == nil
	d.count(d.now.serverErrors-d.before.serverErrors, finding{subject: s, severe: true, needsProof: true,
		effect: "Visitors are getting errors.", describe: counting("request", "requests", "", " got a server error (5xx)"+where+".")})
}

func (d *diagnosis) checkTracker(t, before insight.Tracker) {
	changes := "Changes to the database " + t.Name
	if !t.Following() {
		why := cmp.Or(t.Problem, "nothing is heard from the process that follows them")
		d.add(finding{subject: subject{"following", t.Name}, severe: true, lasted: t.Lag, effect: "Every read of its queries goes to the database.",
			present: changes + " are not being followed: " + why + ".", past: changes + " were not followed, and now are again."})
	}
	d.count(t.Gaps-before.Gaps, finding{subject: subject{"gap", t.Name}, effect: "The database takes more loads until the caches have refilled.",
		describe: func(int64) string {
			return changes + " may have been missed, so every entry that rests on it was dropped."
		}})
	d.count(t.LateCommits-before.LateCommits, finding{subject: subject{"late", t.Name},
		effect:   "Each waited up to a second, until no process could serve what it had changed.",
		describe: counting("write", "writes", "", " to the database "+t.Name+" went unconfirmed by the process that follows it.")})
}

func (d *diagnosis) checkCache(c, before larder.CacheStats) {
	of := " of " + d.now.title(c.Name)
	loads, failed := subject{"loads", c.Name}, c.LoadErrors-before.LoadErrors
	d.wentWell[loads] = c.Loads-before.Loads > failed
	d.count(failed, finding{subject: loads, severe: true, needsProof: true,
		effect: "Those reads got an error, or a stale value where the options allow one.", describe: counting("load", "loads", "", of+" failed.")})

	d.count(c.Unstorable-before.Unstorable, finding{subject: subject{"unstorable", c.Name},
		effect: "They are loaded more often than they need be; the log says why.", describe: counting("value", "values", "", of+" could not be stored.")})
	d.count(c.Mismatches-before.Mismatches, finding{subject: subject{"stale", c.Name}, severe: true, needsProof: true,
		effect: "Some write does not invalidate them; the log names them.", describe: counting("stale entry", "stale entries", "The auditor found ", of+".")})
}

func (d *diagnosis) checkJournal(j, before insight.Journal) {
	if j.FailingFor > 0 {
		d.add(finding{subject: subject{"flushes", j.Name}, severe: true, lasted: j.FailingFor,
			effect:  "Its writes are not reaching the database, and wait in the journal; the log says why.",
			present: "Flushes of " + j.Name + " fail or hang.", past: "Flushes of " + j.Name + " failed or hung, and work again."})
	}
	d.count(j.FailedWrites-before.FailedWrites, finding{subject: subject{"writes", j.Name}, severe: true,
		effect: "Their callers got errors.", describe: counting("write", "writes", "The journal of "+j.Name+" did not take ", ".")})
	d.count(j.Losses-before.Losses, finding{subject: subject{"lost", j.Name}, severe: true, effect: "Run `larder doctor` to see why.",
		describe: func(int64) string {
			return "Redis lost the journal of " + j.Name + ", with writes that had not reached the database."
		}})
	if j.DeadLetters > 0 {
		d.add(finding{subject: subject{"dead", j.Name}, effect: "They stay out of the database until `larder deadletter` replays them.",
			present: j.Name + " has " + words.Counted(j.DeadLetters, "dead letter", "dead letters") + ".", past: j.Name + " had dead letters, and has none now."})
	}
}

func (d *diagnosis) checkQueries() {
	if n := d.now.spoiling; n > 0 {
		queries := words.Counted(n, "query", "queries")
		d.add(finding{subject: subject{kind: "unstored"}, effect: "Those values are loaded on every read; the list of queries says why.",
			present: "Values are not being stored, because of " + queries + ".", past: "Values were not stored, because of " + queries + "."})
	}
	broken := subject{kind: "broken"}
	d.wentWell[broken] = d.now.queries.Runs+d.now.queries.Hits > d.before.queries.Runs+d.before.queries.Hits
	d.count(d.now.broken-d.before.broken, finding{subject: broken, severe: true, needsProof: true,
		effect:   "Its callers got errors; the list of queries says which it is.",
		describe: func(int64) string { return "A query named a column or a table that does not exist." }})
	d.count(d.now.queries.Wrong-d.before.queries.Wrong, finding{subject: subject{kind: "wrong"}, severe: true, needsProof: true,
		effect: "No caller got one, since this is a trial; the list of queries says which.", describe: counting("answer", "answers", "", " would have been wrong.")})
}

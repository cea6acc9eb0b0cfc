package faultcheck

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Kind is a way in which a read can be wrong.
type Kind string

// The kinds of Violation.
const (
	StaleRead  Kind = "stale read"
	WrongKey   Kind = "another key's value"
	FailedRead Kind = "failed read"
)

// A Violation is a read that broke a promise.
type Violation struct {
	Kind Kind

	process string
	read    Read
	promise promise // set for a StaleRead, as is rule
	rule    string
}

// Traffic is how much happened in a run.
type Traffic struct {
	Reads, LocalHits, RedisHits, Changes, Faults int64
}

// A Report is the result of a Check.
type Report struct {
	Traffic
	FailedChanges int64 // the Changes whose invalidation returned an error

	Broken     int         // the number of violations
	Violations []Violation // the first of them, by time
	Costs      []Cost      // for each kind of fault

	run     Run
	samples map[string][]Sample
}

const (
	maxViolations  = 20
	maxFaultsShown = 3
)

func (r *Report) add(v Violation) {
	r.Broken++
	at, _ := slices.BinarySearchFunc(r.Violations, v, func(a, b Violation) int { return cmp.Compare(a.read.Start, b.read.Start) })
	r.Violations = slices.Insert(r.Violations, at, v)
	r.Violations = r.Violations[:min(len(r.Violations), maxViolations)]
}

// Err explains the violations and excessive costs, and says where the run fell short
// of least: a cache that is never hit, or never troubled, keeps any promise.
func (r *Report) Err(least Traffic) error {
	var errs []error
	for _, v := range r.Violations {
		errs = append(errs, errors.New(r.explain(v)))
	}
	if more := r.Broken - len(r.Violations); more > 0 {
		errs = append(errs, fmt.Errorf("and %d more violations", more))
	}
	for _, cost := range r.Costs {
		if cost.Excessive() {
			errs = append(errs, fmt.Errorf("too many loads after %v (seed %d)", cost, r.run.Seed))
		}
	}
	for _, count := range []struct {
		what      string
		got, want int64
	}{
		{"reads", r.Reads, least.Reads}, {"local hits", r.LocalHits, least.LocalHits}, {"Redis hits", r.RedisHits, least.RedisHits},
		{"changes", r.Changes, least.Changes}, {"faults", r.Faults, least.Faults},
	} {
		if count.got < count.want {
			errs = append(errs, fmt.Errorf("too few %s: %d of %d (seed %d)", count.what, count.got, count.want, r.run.Seed))
		}
	}
	return errors.Join(errs...)
}

// explain lists, in order of time, the events that bear on v.
func (r *Report) explain(v Violation) string {
	type event struct {
		at   Time
		text string
	}
	read, value, p := v.read, v.read.Value, v.promise
	events := []event{{read.Start, fmt.Sprintf("%s begins %s of %s, which returns %s",
		v.process, read.Call, read.Key, cmp.Or(read.Err, fmt.Sprint(value.Key, " ", value.Rows)))}}
	if v.Kind != FailedRead {
		events = append(events, event{value.Built, value.Builder + " begins to build that value"})
	}
	title, since := string(v.Kind), read.Start
	if v.Kind == StaleRead {
		outcome := map[Outcome]string{Acknowledged: "returns nil", Failed: "returns an error", Committed: "returns", Tracked: "returns"}[p.Outcome]
		events = append(events, event{p.Done, fmt.Sprintf("%s: %s of %v %s", p.process, p.Call, p.Row, outcome)})
		title, since = title+" although "+v.rule, p.Done
	}
	near := slices.DeleteFunc(slices.Clone(r.run.Faults), func(f Fault) bool {
		return f.From > read.Start.Add(r.run.MaxLag) || f.To.Add(r.run.MaxLag) < since
	})
	for _, f := range near[:min(len(near), maxFaultsShown)] {
		events = append(events, event{f.From, fmt.Sprintf("fault: %s (%s) for %v", f.Kind, f.Target, time.Duration(f.To-f.From).Round(time.Millisecond))})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })

	var text strings.Builder
	fmt.Fprintf(&text, "%s (seed %d)", title, r.run.Seed)
	for _, e := range events {
		fmt.Fprintf(&text, "\n  %11.6fs  %s", time.Duration(e.at-r.run.Began).Seconds(), e.text)
	}
	return text.String()
}

// Growth compares a process late in its life with itself after it warmed up.
type Growth struct {
	Process     string
	Early, Late Sample
}

const (
	// minSamples is the shortest life in which growth can be told from warming up.
	minSamples = 40

	// Pools open connections as faults demand them, and keep their buffers.
	goroutineSlack, heapSlack = 8, 2 << 20
)

// Growth returns, for each process that lived long enough, its lowest use in the
// second quarter of its life and in the last. The lowest leaves out work in flight.
func (r *Report) Growth() []Growth {
	var all []Growth
	for _, process := range slices.Sorted(maps.Keys(r.samples)) {
		if s := r.samples[process]; len(s) >= minSamples {
			all = append(all, Growth{process, lowest(s[len(s)/4 : len(s)/2]), lowest(s[len(s)*3/4:])})
		}
	}
	return all
}

func lowest(samples []Sample) Sample {
	low := samples[0]
	for _, s := range samples {
		low.Goroutines, low.HeapBytes = min(low.Goroutines, s.Goroutines), min(low.HeapBytes, s.HeapBytes)
	}
	return low
}

// Leaks reports whether the process grew by more than noise.
func (g Growth) Leaks() bool {
	return g.Late.Goroutines > g.Early.Goroutines+goroutineSlack || g.Late.HeapBytes > g.Early.HeapBytes+heapSlack
}

func (g Growth) String() string {
	return fmt.Sprintf("%s: %d to %d goroutines, %.1f to %.1f MiB of heap", g.Process,
		g.Early.Goroutines, g.Late.Goroutines, float64(g.Early.HeapBytes)/(1<<20), float64(g.Late.HeapBytes)/(1<<20))
}

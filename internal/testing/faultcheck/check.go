package faultcheck

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// A Run is what a History is judged by.
type Run struct {
	Seed              uint64
	MaxLag, CommitLag time.Duration
	Began             Time // reports count from here
	Faults            []Fault
	QuietEntries      int // see Budget; zero leaves loads unjudged
}

// Check judges every read of h, and its loads. It goes through h twice and keeps only
// changes and loads, so its memory does not grow with the number of reads.
func (run Run) Check(h History) (*Report, error) {
	report := &Report{run: run, samples: map[string][]Sample{}}
	report.Faults = int64(len(run.Faults))
	promises := map[string][]promise{}
	var loads []Time
	err := h(func(b Batch) {
		loads = append(loads, b.Loads...)
		for _, c := range b.Changes {
			promises[c.Row.Ref] = append(promises[c.Row.Ref], promise{Change: c, process: b.Process})
			if report.Changes++; c.Outcome == Failed {
				report.FailedChanges++
			}
		}
		if b.Sample != nil {
			report.samples[b.Process] = append(report.samples[b.Process], *b.Sample)
		}
	})
	if err != nil {
		return nil, err
	}
	if run.QuietEntries > 0 {
		report.Costs = run.costs(loads)
	}
	for _, samples := range report.samples {
		report.LocalHits += samples[len(samples)-1].LocalHits
		report.RedisHits += samples[len(samples)-1].RedisHits
	}
	for _, ofRow := range promises {
		arrange(ofRow)
	}
	return report, h(func(b Batch) {
		for _, read := range b.Reads {
			report.Reads += read.Count
			if v, broken := run.judge(b.Process, read, promises); broken {
				report.add(v)
			}
		}
	})
}

// A promise is a Change as the reads of its row see it.
type promise struct {
	Change
	process  string
	earliest Time // the least Done of this and every later version
}

// arrange sorts one row's promises by version. Their times may be in any order,
// since an invalidation can return long after that of a later commit.
func arrange(promises []promise) {
	slices.SortFunc(promises, func(a, b promise) int { return cmp.Compare(a.Row.Version, b.Row.Version) })
	earliest := promises[len(promises)-1].Done
	for i := len(promises) - 1; i >= 0; i-- {
		earliest = min(earliest, promises[i].Done)
		promises[i].earliest = earliest
	}
}

func (run Run) judge(process string, read Read, promises map[string][]promise) (v Violation, broken bool) {
	v = Violation{process: process, read: read}
	switch {
	case read.Err != "":
		v.Kind = FailedRead
		return v, true
	case read.Value.Key != read.Key || len(read.Value.Rows) == 0:
		v.Kind = WrongKey
		return v, true
	}
	for _, row := range read.Value.Rows {
		ofRow := promises[row.Ref]
		newer := ofRow[sort.Search(len(ofRow), func(i int) bool { return ofRow[i].Row.Version > row.Version }):]
		for _, p := range newer {
			if p.earliest >= read.Start {
				break
			}
			if rule := run.binds(p, process, read); rule != "" {
				v.Kind, v.promise, v.rule = StaleRead, p, rule
				return v, true
			}
		}
	}
	return v, false
}

// binds returns the rule by which read had to reflect p, or "" if there is none.
func (run Run) binds(p promise, process string, read Read) (rule string) {
	switch {
	case p.Outcome == Tracked:
		if read.Start > p.Done {
			return "the commit had returned on an attached connection"
		}
	case p.Outcome == Committed:
		if read.Start > p.Done.Add(run.CommitLag) {
			return "CommitLag (" + run.CommitLag.String() + ") had passed"
		}
	case p.process == process && read.Start > p.Done:
		return "the process had made the invalidation itself"
	case p.Outcome == Failed:
	case read.Start > p.Done.Add(run.MaxLag):
		return "MaxLag (" + run.MaxLag.String() + ") had passed"
	case read.Synced > p.Done:
		return "the process had called Sync"
	}
	return ""
}

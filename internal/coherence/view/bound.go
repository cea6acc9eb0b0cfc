package view

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/format/ref"
)

// A Bound says how stale a value may be, and what it rests on. A State makes one
// Bound for each meaning, so they are compared as pointers.
type Bound struct {
	until atomic.Int64 // a clock.Time; see Until

	maxLag  time.Duration
	manual  bool // part of the value is kept right by calls of Invalidate
	sources []sourceLag
	terms   []string
}

// A sourceLag is a source that a value rests on, and how far behind it the value may be.
type sourceLag struct {
	source string
	lag    time.Duration // 0 for a tracked source, whose lag is in the View
}

// The terms of a Bound, which entries in Redis carry among their dependencies.
const (
	termMaxLag = ref.TermPrefix + "maxlag:" // then microseconds
	termCommit = ref.TermPrefix + "commit:" // then microseconds, a colon and the source
	termManual = ref.TermPrefix + "manual"
)

// Until returns the latest start of a read that any unmarked value with this Bound
// may answer. It is never ahead of the marks, so read it before looking at them.
func (b *Bound) Until() clock.Time { return clock.Time(b.until.Load()) }

// Admits is the serving rule. A value that no mark covers may answer a read that
// started at start if the marks, or else the value itself, are recent enough. For a
// tracked source only a lease will do, however recent the value: without one, writers
// do not wait for this process.
func (b *Bound) Admits(start clock.Time, v *View, since, committed clock.Time) bool {
	return start <= b.deadline(v, since, committed)
}

func (b *Bound) deadline(v *View, since, committed clock.Time) clock.Time {
	deadline := clock.Never
	if !b.TrackedOnly() {
		deadline = max(v.SyncedAt, since).Add(b.maxLag)
	}
	for _, r := range b.sources {
		if s := v.Sources[r.source]; r.lag == 0 {
			deadline = min(deadline, s.Leased)
		} else {
			deadline = min(deadline, max(s.Watermark(), committed).Add(r.lag))
		}
	}
	return deadline
}

// LogSuffices reports whether the marks hold enough of the sources' changes for an
// entry in Redis to be judged by them at now.
func (b *Bound) LogSuffices(now clock.Time, v *View) bool {
	for _, r := range b.sources {
		s := v.Sources[r.source]
		if r.lag == 0 && now > s.Leased || now > s.Logged.Add(r.lag+s.Lag) || s.Logged < s.OffLog {
			return false
		}
	}
	return true
}

// Outlived reports whether v may still serve entries that an earlier epoch's last
// records ended. What is built from them must stay out of Redis, whose log will
// never have those records.
func (b *Bound) Outlived(v *View) bool {
	return slices.ContainsFunc(b.sources, func(r sourceLag) bool { return v.Sources[r.source].Heard < v.Sources[r.source].Survived })
}

// Committed returns a time by which every commit of the sources has a mark in v.
// It is 0 if there are no sources.
func (b *Bound) Committed(v *View) (t clock.Time) {
	for i, r := range b.sources {
		if watermark := v.Sources[r.source].Watermark(); i == 0 || watermark < t {
			t = watermark
		}
	}
	return t
}

// Longest returns the longest of the Bound's lags.
func (b *Bound) Longest(v *View) time.Duration {
	longest := b.maxLag
	for _, r := range b.sources {
		longest = max(longest, r.lag+v.Sources[r.source].Lag)
	}
	return longest
}

// Tracked reports whether the value rests on a tracked source.
func (b *Bound) Tracked() bool {
	return slices.ContainsFunc(b.sources, func(r sourceLag) bool { return r.lag == 0 })
}

// HasOutbox reports whether the value rests on an outbox.
func (b *Bound) HasOutbox() bool {
	return slices.ContainsFunc(b.sources, func(r sourceLag) bool { return r.lag != 0 })
}

// TrackedOnly reports whether tracked sources alone keep the value right.
func (b *Bound) TrackedOnly() bool {
	return !b.manual && len(b.sources) > 0 && !b.HasOutbox()
}

// Terms returns what an entry in Redis must carry for BoundOf to find b again.
func (b *Bound) Terms() []string { return b.terms }

// NewBound returns the Bound of a cache. With a commitLag it rests on outbox. It needs
// no calls of Invalidate, and so no log, unless it is given to Manual.
func (s *State) NewBound(maxLag, commitLag time.Duration, outbox string) *Bound {
	b := &Bound{maxLag: maxLag}
	if commitLag > 0 {
		b.sources = []sourceLag{{outbox, commitLag}}
	}
	return s.intern(b)
}

// Manual returns b for a value that also needs calls of Invalidate.
func (s *State) Manual(b *Bound) *Bound { return s.Merge(b, s.manual) }

// RestingOn returns the loosest Bound that rests on a tracked source.
func (s *State) RestingOn(source string) *Bound {
	return s.intern(&Bound{maxLag: clock.MaxDuration, sources: []sourceLag{{source: source}}})
}

// Merge returns the loosest Bound that is as tight as both. b may be nil.
func (s *State) Merge(a, b *Bound) *Bound {
	if a == b || b == nil {
		return a
	}
	if merged, ok := s.merged.Load([2]*Bound{a, b}); ok {
		return merged.(*Bound)
	}
	merged := s.intern(&Bound{maxLag: min(a.maxLag, b.maxLag), manual: a.manual || b.manual, sources: slices.Concat(a.sources, b.sources)})
	s.merged.Store([2]*Bound{a, b}, merged)
	return merged
}

// BoundOf returns the Bound of an entry that a cache with the Bound own found in
// Redis, and its dependencies without the terms. It reuses deps.
func (s *State) BoundOf(own *Bound, deps []string) (*Bound, []string) {
	found, nested := Bound{maxLag: clock.MaxDuration}, false
	deps = slices.DeleteFunc(deps, func(text string) bool {
		if source, ok := ref.SourceOf(text); ok {
			found.sources = append(found.sources, sourceLag{source: source})
		} else if micros, ok := strings.CutPrefix(text, termMaxLag); ok {
			found.maxLag = min(found.maxLag, parseLag(micros))
		} else if text, ok := strings.CutPrefix(text, termCommit); ok {
			micros, source, _ := strings.Cut(text, ":")
			found.sources = append(found.sources, sourceLag{source, parseLag(micros)})
		} else if ref.IsClear(text) && !ref.IsInternal(text) {
			nested = true
		}
		found.manual = found.manual || text == termManual
		return strings.HasPrefix(text, ref.TermPrefix)
	})
	if nested && found.maxLag == clock.MaxDuration {
		found.maxLag = s.maxLag
	}
	if found.sources == nil && found.maxLag >= own.maxLag {
		return own, deps
	}
	return s.Merge(own, s.intern(&Bound{maxLag: found.maxLag, manual: found.manual, sources: found.sources})), deps
}

func parseLag(micros string) time.Duration {
	n, _ := strconv.ParseInt(micros, 10, 48)
	return time.Duration(max(n, 1)) * time.Microsecond
}

// intern returns the State's one Bound that means what b does.
func (s *State) intern(b *Bound) *Bound {
	lags := map[string]time.Duration{}
	for _, r := range b.sources {
		if lag, seen := lags[r.source]; !seen || r.lag < lag {
			lags[r.source] = r.lag
		}
	}
	b.sources = nil
	key := strconv.FormatInt(int64(b.maxLag), 10) + strconv.FormatBool(b.manual)
	for _, source := range slices.Sorted(maps.Keys(lags)) {
		b.sources, key = append(b.sources, sourceLag{source, lags[source]}), key+" "+source+" "+lags[source].String()
	}
	if known, ok := s.interned.Load(key); ok {
		return known.(*Bound)
	}

	if b.maxLag != s.maxLag {
		b.terms = append(b.terms, termMaxLag+strconv.FormatInt(b.maxLag.Microseconds(), 10))
	}
	for _, r := range b.sources {
		if r.lag != 0 {
			b.terms = append(b.terms, termCommit+strconv.FormatInt(r.lag.Microseconds(), 10)+":"+r.source)
		}
	}
	if b.manual && b.Tracked() {
		b.terms = append(b.terms, termManual)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b.until.Store(int64(b.deadline(s.View(), 0, 0)))
	known, loaded := s.interned.LoadOrStore(key, b)
	if !loaded {
		s.bounds = append(s.bounds, b)
	}
	return known.(*Bound)
}

// HasSources reports whether any entry's bound counts from a commit.
func (s *State) HasSources() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.bounds, func(b *Bound) bool { return len(b.sources) > 0 })
}

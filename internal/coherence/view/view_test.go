package view

import (
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/marks"
	"github.com/larder-cache/larder/internal/format/ref"
)

const shop, outbox = "@shop", "outbox/"

func newState(t *testing.T) *State {
	return New(t.Context(), time.Second, 8, slog.New(slog.DiscardHandler))
}

func second(n int) clock.Time { return clock.Time(time.Duration(n) * time.Second) }

func TestTheServingRule(t *testing.T) {
	s, lag := newState(t), 5*time.Second
	plain, relayed := s.NewBound(time.Second, 0, outbox), s.NewBound(time.Second, lag, outbox)
	tracked := s.Merge(plain, s.RestingOn(shop))
	for name, c := range map[string]struct {
		bound                  *Bound
		source                 Source
		since, committed, last int
	}{
		"from the last probe":        {bound: plain, last: 101},
		"from a later load":          {bound: plain, since: 110, last: 111},
		"an outbox that keeps up":    {bound: relayed, source: Source{Logged: second(99)}, last: 101},
		"an outbox that is behind":   {bound: relayed, source: Source{Logged: second(90)}, last: 95},
		"a load after the watermark": {bound: relayed, source: Source{Logged: second(90)}, committed: 93, last: 98},
		"under a lease":              {bound: tracked, source: Source{Lag: lag, Leased: second(205)}, last: 205},
		"leased, but also manual":    {bound: s.Manual(tracked), source: Source{Lag: lag, Leased: second(205)}, last: 101},
		"a lease that has run out":   {bound: tracked, source: Source{Lag: lag, Logged: second(200), Leased: second(90)}, since: 200, committed: 200, last: 90},
		"no longer tracked":          {bound: tracked, source: Source{Logged: second(200)}},
	} {
		v := &View{SyncedAt: second(100), Sources: map[string]Source{shop: c.source, outbox: c.source}}
		admits := func(start clock.Time) bool { return c.bound.Admits(start, v, second(c.since), second(c.committed)) }
		if last := second(c.last); !admits(last) || admits(last+1) {
			t.Errorf("%s: the last read that it admits does not start at second %d", name, c.last)
		}
	}
}

func TestAnUpdateMovesEveryBoundAndLeavesTheOldViewAlone(t *testing.T) {
	s := newState(t)
	early := s.NewBound(time.Minute, time.Second, outbox)
	old := s.Update(func(v *View) { v.SyncedAt = second(100) })
	s.Update(func(v *View) { v.ChangeSource(outbox, func(s *Source) { s.Logged = second(90) }) })
	if late := s.NewBound(2*time.Second, 0, outbox); early.Until() != second(91) || late.Until() != second(102) {
		t.Errorf("the bounds last until %d and %d", early.Until(), late.Until())
	}
	if old.Sources[outbox].Logged != 0 {
		t.Error("the old View changed")
	}
	select {
	case <-old.Changed:
	default:
		t.Error("the old View does not say that there is a newer one")
	}
}

func TestABoundIsFoundAgainFromItsTerms(t *testing.T) {
	s := newState(t)
	own := s.NewBound(time.Second, 0, outbox)
	stored := s.Manual(s.Merge(s.NewBound(time.Millisecond, time.Minute, outbox), s.RestingOn(shop)))
	deps := []string{"#tag", ref.All(shop)}
	if found, left := s.BoundOf(own, slices.Concat(stored.Terms(), deps)); found != stored || !slices.Equal(left, deps) {
		t.Errorf("got the terms %q and the dependencies %q", found.Terms(), left)
	}
	if found, _ := s.BoundOf(own, s.NewBound(time.Hour, 0, outbox).Terms()); found != own {
		t.Errorf("an entry loosened its cache's bound to %q", found.Terms())
	}
}

func TestARecordThatWasMarkedAheadEndsNothingASecondTime(t *testing.T) {
	s := newState(t)
	var told []string
	s.Observe(func(refs []string) { told = append(told, refs...) })
	s.Update(func(v *View) {
		s.Mark(v, []string{"#own"}, 20)
		s.Mark(v, []string{"#own", "#other"}, 10)
		s.Mark(v, []string{"#own"}, 20)
		s.Mark(v, []string{"#own"}, 30)
	})
	if !slices.Equal(told, []string{"#own", "#other", "#own"}) {
		t.Errorf("marked %q", told)
	}
}

func TestOnlyEntriesThatWereHeardAllAlongOutliveAnEpoch(t *testing.T) {
	heard := Source{Lag: time.Second, Listening: 1, Heard: 2}
	for name, c := range map[string]struct {
		source         Source
		epoch          uint64
		tracked, alive bool
	}{
		"heard":         {heard, 2, true, true},
		"untracked":     {heard, 2, false, false},
		"not listening": {Source{Lag: time.Second, Heard: 2}, 2, true, false},
		"not heard yet": {Source{Lag: time.Second, Listening: 3, Heard: 2}, 2, true, false},
		"a gap":         {heard, 1, true, false},
	} {
		s, link := newState(t), new(marks.Link)
		subject := marks.Subject{Key: "item:k", Clear: "*item", Deps: []string{ref.All(shop)}, Tracked: c.tracked}
		before := s.Update(func(v *View) {
			s.Reset(v, 1, 0, nil)
			v.ChangeSource(shop, func(s *Source) { *s = c.source })
		})
		if !s.Marks.Link(link, subject, before.LastMark) {
			t.Fatal("the entry was refused")
		}
		v := s.Update(func(v *View) { s.Reset(v, c.epoch, 0, nil) })
		if alive, outlived := s.Marks.Alive(link), s.RestingOn(shop).Outlived(v); alive != c.alive || alive && !outlived {
			t.Errorf("%s: alive is %t and Outlived %t", name, alive, outlived)
		}
		if s.Marks.Link(new(marks.Link), subject, before.LastMark) {
			t.Errorf("%s: a load from before was stored", name)
		}
	}
}

package scope

import (
	"context"
	"errors"
	"log/slog"
	"runtime/pprof"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/read/entry"
)

func newScope(t *testing.T, parent *Call) *Scope {
	n := node.Start(node.Config{Namespace: "n", MaxLag: time.Hour, Marks: 8, Logger: slog.New(slog.DiscardHandler)})
	s := New(&Call{Node: n, Name: "item", Parent: parent}, n.State.NewBound(time.Hour, 0, ""))
	t.Cleanup(s.End)
	return s
}

func contextOf(s *Scope) context.Context {
	return With(context.Background(), func(c *Context) { c.Loader = s })
}

// asLoader runs fn on a goroutine that is labelled as s's loader is.
func asLoader(s *Scope, fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		pprof.SetGoroutineLabels(s.Label(context.Background()))
		fn()
	}()
	<-done
}

func TestAKeyGetsWhatTheCallReadAndWhatWasReadForItAlone(t *testing.T) {
	s := newScope(t, nil)
	s.Depend("#all")
	s.DependFor("1", "#one", "#all")
	s.For("2").ExpireUnlessAsked(7)
	s.For("2").DoNotStore()

	whole, hasParts := s.Origin()
	one, two, all := s.OriginFor(whole, "1"), s.OriginFor(whole, "2"), s.All()
	if !hasParts || !slices.Equal(one.Deps.Refs(), []string{"#all", "#one"}) || one.Transient || one.UnaskedEnds != clock.Never {
		t.Errorf("key 1 has %+v", one)
	}
	if !slices.Equal(two.Deps.Refs(), []string{"#all"}) || !two.Transient || two.UnaskedEnds != 7 {
		t.Errorf("key 2 has %+v", two)
	}
	if !slices.Contains(all.Deps.Refs(), "#one") || all.UnaskedEnds != 7 {
		t.Errorf("all keys together have %+v", all)
	}
}

func TestAnEntryIsNoNewerAndLastsNoLongerThanWhatItRead(t *testing.T) {
	s := newScope(t, nil)
	s.For("1").Inherit(entry.Lineage{Deadlines: entry.EndingAt(9), Since: 3, Committed: 2, Deps: entry.DepsOf([]string{"#a"}), Private: true})
	if o := s.All(); o.Keep != 9 || o.Since != 3 || o.Committed != 2 || !slices.Equal(o.Deps.Refs(), []string{"#a"}) {
		t.Errorf("got %+v", o)
	}
	if !s.IsPrivate() {
		t.Error("what is private to one key is not private to the call")
	}
}

func TestTooManyDependenciesKeepAnEntryFromBeingStored(t *testing.T) {
	s := newScope(t, nil)
	for i := range MaxDeps {
		s.Depend(strconv.Itoa(i), "0")
	}
	if !s.Storable() || s.Room() != 0 {
		t.Fatalf("at the limit, storable is %v with room for %d", s.Storable(), s.Room())
	}
	s.Depend("one more")
	if o, _ := s.Origin(); s.Storable() || !errors.Is(o.Incomplete, ErrTooManyDeps) {
		t.Errorf("past it, storable is %v for %v", s.Storable(), o.Incomplete)
	}
}

func TestAGoroutineKnowsItsOwnLoadUntilThatEnds(t *testing.T) {
	first, second := newScope(t, nil), newScope(t, nil) // of caches with one name
	asLoader(first, func() {
		asLoader(second, func() {
			if OnThisGoroutine() != second {
				t.Error("the second load was not found")
			}
		})
		if OnThisGoroutine() != first {
			t.Error("the first load was not found")
		}
		first.End()
		if OnThisGoroutine() != nil || From(contextOf(first)) != nil {
			t.Error("a load that has ended was found")
		}
	})
}

func TestLabelsOfOtherCodeFindNoLoadAndCostNoAllocation(t *testing.T) {
	asLoader(newScope(t, nil), func() {})
	pprof.Do(t.Context(), pprof.Labels(labelName, "item"), func(context.Context) {
		allocations := testing.AllocsPerRun(10, func() {
			if OnThisGoroutine() != nil {
				t.Error("a load was found")
			}
		})
		if allocations > 0 {
			t.Errorf("looking allocates %v times", allocations)
		}
	})
}

func TestFindPrefersTheGoroutineOnlyForALoadWithinTheContexts(t *testing.T) {
	outer := newScope(t, nil)
	inner, unrelated := newScope(t, newScope(t, outer.Call).Call), newScope(t, nil)
	for running, want := range map[*Scope]*Scope{outer: outer, inner: inner, unrelated: outer} {
		asLoader(running, func() {
			if got, byContext := Find(contextOf(outer)); got != want || byContext != (want == outer) {
				t.Errorf("got %p, %v; want %p", got, byContext, want)
			}
		})
	}
}

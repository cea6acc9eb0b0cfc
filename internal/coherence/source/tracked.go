package source

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/redis/store"
)

// Tracking describes a tracked source.
type Tracking struct {
	Name string

	// Format is the version of what the source's processes say to each other. Those
	// of another cannot hear this one's changes, so they have a source of their own.
	Format int

	CommitLag time.Duration
	Patience  time.Duration // for one answer of Redis; it is Config.Timeout at least
	NeedsLog  bool          // no entry that rests on it outlives Redis
}

// Track opens a source whose changes reach entries without any call of Invalidate.
//
// What was loaded before has none of its dependencies. So the local entries are
// dropped, and caches keep their entries in Redis under another version.
func (s *Set) Track(t Tracking) (_ *Source, err error) {
	if err := ref.CheckName(t.Name); err != nil {
		return nil, fmt.Errorf("the name %w", err)
	}
	name := ref.Tracked(t.Name, t.Format)
	src := &Source{set: s, name: name, bound: s.State.RestingOn(name)}
	if t.NeedsLog {
		src.bound = s.State.Manual(src.bound)
	}
	if s.Store != nil {
		src.patience = max(t.Patience, s.Store.Timeout())
	}
	src.change(func(v *view.View, known *view.Source) {
		switch {
		case v.Closed:
			err = view.ErrClosed
		case known.Lag != 0:
			err = fmt.Errorf("the client already tracks a database named %q", t.Name)
		default:
			names := append(strings.Fields(v.Tracking), name)
			slices.Sort(names)
			v.Tracking, *known = strings.Join(slices.Compact(names), " "), view.Source{Lag: t.CommitLag, Logged: known.Logged}
			s.State.Drop(v, ref.Everything)
		}
	})
	if err != nil {
		return nil, err
	}
	return src, nil
}

// Close ends the use of the source's entries in this process, and the calls that
// OnRefs asked for.
func (s *Source) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stop := range s.stops {
		stop()
	}
	s.stops, s.told = nil, nil
	s.change(func(v *view.View, known *view.Source) {
		*known = view.Source{Logged: known.Logged}
		s.set.State.Drop(v, s.All())
	})
}

// Bound returns what an entry that rests on the source must keep to, or nil if
// state is that of another client.
func (s *Source) Bound(state *view.State) *view.Bound {
	if state != s.set.State {
		return nil
	}
	return s.bound
}

// Ref returns a Ref of the source, as Redis knows it. detail may be empty.
func (s *Source) Ref(group, detail string) string {
	if detail == "" {
		return s.name + "/" + group
	}
	return s.name + "/" + group + ":" + s.set.Hider.Hide(detail)
}

// All returns the Ref of every entry that rests on the source.
func (s *Source) All() string { return ref.All(s.name) }

// Publish appends refs, which came from Ref and All, to the log, and applies them here.
func (s *Source) Publish(ctx context.Context, refs []string) (last Position, err error) {
	for len(refs) > 0 {
		var record []string
		record, refs = store.CutRecord(refs)
		err = s.call(ctx, func(ctx context.Context) (err error) {
			last, err = s.set.publish(ctx, record)
			return err
		})
		if err != nil {
			return Position{}, err
		}
	}
	return last, nil
}

// Hear applies refs that came directly. If they are not in the log, entries in
// Redis cannot be judged until the log's watermark has passed this moment.
func (s *Source) Hear(refs []string, at Position) {
	if len(refs) == 0 {
		return
	}
	s.change(func(v *view.View, known *view.Source) {
		switch {
		case at.Pos == 0 || at.Epoch != v.Epoch:
			s.set.State.Mark(v, refs, 0)
			known.OffLog = v.LastMark
		case at.Pos > v.Pos || known.Heard < known.Survived: // some of them may have gone to the epoch before
			s.set.State.Mark(v, refs, at.Pos)
		}
	})
}

// StartListening says that, from now on, Hear gets every batch with no gap. Batches
// before that may have been missed, so it gives up the lease.
func (s *Source) StartListening() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tell := range s.told {
		tell([]string{s.All()})
	}
	s.change(func(v *view.View, known *view.Source) {
		if known.Heard < known.Survived {
			s.set.State.Drop(v, s.All())
		}
		known.Leased, known.Survived = 0, 0
		known.Listening = s.set.State.Clock.Now()
		known.OffLog = known.Listening // an earlier commit may not be in the log yet, and will never be heard
	})
}

// Lease lets the source's entries be served for a while from t. Every commit before t
// must have been given to Hear, if it came after listening began. Unless the log covers
// the time before that, the source's local entries are dropped.
func (s *Source) Lease(t clock.Time, length time.Duration) {
	s.change(func(v *view.View, known *view.Source) {
		if known.Listening == 0 || t < known.Listening || known.Lag == 0 {
			return
		}
		if known.Watermark() < known.Listening {
			s.set.State.Drop(v, s.All())
		}
		known.Heard, known.Leased = max(known.Heard, t), max(known.Leased, t.Add(length))
	})
}

// Leased reports whether the source's entries may be served now.
func (s *Source) Leased() bool {
	return s.set.State.Clock.Now() <= s.set.State.View().Sources[s.name].Leased
}

// OnRefs has fn told of the source's Refs just before they take effect, and of All
// whenever some may have been missed. fn must not block.
func (s *Source) OnRefs(fn func(refs []string)) {
	all, prefix := s.All(), s.name+"/"
	stop := s.set.State.Observe(func(refs []string) {
		var own []string
		for _, text := range refs {
			if text == all || text == ref.Everything {
				own = append(own, all)
			} else if strings.HasPrefix(text, prefix) {
				own = append(own, text)
			}
		}
		if own != nil {
			fn(own)
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stops, s.told = append(s.stops, stop), append(s.told, fn)
}

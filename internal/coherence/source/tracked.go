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

// Track opens a source whose changes reach entries without any call of Invalidate.
//
// What was loaded before has none of its dependencies. So the local entries are
// dropped, and caches keep their entries in Redis under another version.
func (s *Set) Track(name string, commitLag time.Duration) (_ *Source, err error) {
	if err := ref.CheckName(name); err != nil {
		return nil, fmt.Errorf("the name %w", err)
	}
	src := &Source{set: s, name: ref.Tracked(name), commitLag: commitLag, bound: s.State.RestingOn(ref.Tracked(name))}
	if s.Store != nil {
		src.patience = max(commitLag/4, s.Store.Timeout())
	}
	src.change(func(v *view.View, known *view.Source) {
		switch {
		case v.Closed:
			err = view.ErrClosed
		case known.Lag != 0:
			err = fmt.Errorf("the client already tracks a database named %q", name)
		default:
			names := append(strings.Fields(v.Tracking), name)
			slices.Sort(names)
			v.Tracking, *known = strings.Join(slices.Compact(names), " "), view.Source{Lag: commitLag, Logged: known.Logged}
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
	s.stops = nil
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

// Unfollowed returns what stands in for the dependencies of a result whose changes
// will not be heard: a Ref that EndUnfollowed ends, and how long the result is good.
func (s *Source) Unfollowed() (string, time.Duration) { return s.Ref("unfollowed", ""), s.commitLag }

// EndUnfollowed is for when this process must see every commit so far.
func (s *Source) EndUnfollowed() {
	text, _ := s.Unfollowed()
	s.set.State.Update(func(v *view.View) { s.set.State.Drop(v, text) })
}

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

// Listening says whether, from now on, Hear gets every batch with no gap.
func (s *Source) Listening(gapless bool) {
	s.change(func(v *view.View, known *view.Source) {
		if known.Heard < known.Survived {
			s.set.State.Drop(v, s.All())
		}
		if known.Listening, known.Survived = 0, 0; gapless {
			// An earlier commit may not be in the log yet, and will never be heard.
			known.Listening = s.set.State.Clock.Now()
			known.OffLog = known.Listening
		}
	})
}

// HeardUntil says that every commit before t has been given to Hear, if it came
// after listening began. Unless the log covers the time before that, the source's
// local entries are dropped.
func (s *Source) HeardUntil(t clock.Time) {
	s.change(func(v *view.View, known *view.Source) {
		if known.Listening == 0 || t < known.Listening {
			return
		}
		if known.Watermark() < known.Listening {
			s.set.State.Drop(v, s.All())
		}
		known.Heard = max(known.Heard, t)
	})
}

// Distrust stops the serving of entries loaded before now, until a watermark has
// passed this moment.
func (s *Source) Distrust() {
	s.change(func(_ *view.View, known *view.Source) { known.Distrusted = s.set.State.Clock.Now() + 1 })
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
	s.stops = append(s.stops, stop)
}

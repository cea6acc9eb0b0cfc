package load

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A Value is what a loader or a Write gave for one key.
type Value[K comparable, V any] struct {
	scope.Origin
	Key      K
	At       *entry.Address
	Value    V
	NotFound bool
	Written  bool // by Write, not read from the source
	Reported bool // Incomplete has been reported for another key of its batch
	Ended    clock.Time
	Stamp    *view.View
}

// A Result is a Value made into an entry, or the error of its load.
type Result[V any] struct {
	Entry   *entry.Entry[V]
	Payload []byte
	Keep    bool // it may be stored
	Err     error
}

// Build makes the entry for one key. It calls the user's Tags and Codec.
func (l *Loader[K, V]) Build(v Value[K, V]) Result[V] {
	e := &entry.Entry[V]{NotFound: v.NotFound, Lineage: v.Lineage, Born: v.Began, Version: v.Stamp.ServerTime(v.Began)}
	r, incomplete := Result[V]{Entry: e, Keep: !e.Transient && (!v.NotFound || l.NotFoundTTL > 0)}, v.Incomplete
	if e.Value = v.Value; incomplete == nil {
		incomplete = l.AddTags(v.Key, e)
	}
	if !v.NotFound {
		var err error
		if r.Payload, err = l.Codec.encode(&e.Value, l.Log); err != nil {
			r.Keep = false
			l.CannotStore(err)
		}
		if l.Clone != nil && (v.Written || l.Codec.Unmarshal == nil) { // the caller may still own its memory
			e.Value = l.Clone(e.Value)
		}
		e.Size = uint32(len(r.Payload))
	}

	e.Deadlines = l.deadlinesOf(&v).CappedBy(v.Deadlines)
	if incomplete != nil {
		// It has no dependencies to check, so it is born expired: reads that joined late go again.
		if !v.Reported {
			l.CannotStore(incomplete)
		}
		e.Deps, e.Transient, e.Deadlines = entry.Deps{}, true, entry.EndingAt(0)
	}
	if l.SourceLag > 0 && !v.Written {
		// The source may not have had the change behind a recent invalidation yet.
		if caughtUp := l.Node.Marks.History(v.At.With(e.Deps)).LastAt().Add(l.SourceLag); caughtUp > v.Began {
			e.Deadlines = e.CappedBy(entry.EndingAt(caughtUp))
		}
	}
	e.ScheduleRefresh(v.Ended.Sub(v.Began))
	r.Keep = r.Keep && e.Keep > v.Ended
	return r
}

// deadlinesOf returns those that the options, or SetTTL, give v.
func (l *Loader[K, V]) deadlinesOf(v *Value[K, V]) entry.Deadlines {
	jittered := func(ttl time.Duration) clock.Time {
		return v.Ended.Add(ttl + time.Duration(float64(ttl)*l.Jitter*(2*rand.Float64()-1)))
	}
	if v.TTLEnds != clock.Never {
		return entry.EndingAt(v.TTLEnds)
	}
	if v.NotFound && l.NotFoundTTL > 0 {
		return entry.EndingAt(jittered(l.NotFoundTTL))
	}
	fresh := jittered(l.TTL)
	return entry.Deadlines{Fresh: fresh, Stale: fresh.Add(l.Stale), Keep: fresh.Add(l.Stale + l.StaleIfError)}
}

// AddTags makes e depend on its Options.Tags, and on the other spelling of its key.
func (l *Loader[K, V]) AddTags(key K, e *entry.Entry[V]) (err error) {
	var more []string
	if alias, ok := l.Keys.Alias(key); ok {
		more = append(more, l.Node.HideRef(ref.Key(l.Name, alias)))
	}
	if l.Tags != nil && !e.NotFound {
		defer catch("Options.Tags", &err)
		tags := l.Tags(key, e.Value)
		for _, name := range tags {
			if name == "" { // nothing can invalidate it, so the entry can do without
				l.Warn.Do(func() { l.Log.Warn("larder: Options.Tags returned an empty tag, which is ignored") })
				continue
			}
			if err := ref.Check(ref.Tag(name)); err != nil {
				return fmt.Errorf("in Options.Tags: %w", err)
			}
			more, e.Bound = append(more, l.Node.HideRef(ref.Tag(name))), l.Node.Manual(e.Bound)
		}
	}
	if more != nil {
		more = append(more, e.Deps.Refs()...)
		slices.Sort(more)
		e.Deps = entry.DepsOf(slices.Compact(more))
	}
	if len(e.Deps.Refs()) > scope.MaxDeps {
		return scope.ErrTooManyDeps
	}
	return nil
}

// CannotStore counts and reports a value that is returned without being cached.
func (l *Loader[K, V]) CannotStore(err error) {
	l.Unstorable.Add(1)
	l.Warn.Do(func() { l.Log.Warn("larder: a value was returned but cannot be cached", "error", err) })
}

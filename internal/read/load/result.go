package load

import (
	"errors"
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

// Loaded is what a loader or a Write gave for one key.
type Loaded struct {
	Origin  scope.Origin
	Key     entry.Key
	At      *entry.Address
	Value   entry.Value // none if the key was not found
	Written bool        // by Write, not read from the source
	Ended   clock.Time
	Stamp   *view.View

	reported bool // Origin.Incomplete has been reported for another key of its batch
}

// A Result is what was loaded made into an entry, or the error of its load.
type Result struct {
	Entry   *entry.Entry
	Payload []byte
	Keep    bool // it may be stored in the process
	Share   bool // and also in Redis
	Err     error
}

// Build makes the entry for one key. It calls the user's Tags, Codec and Clone.
func (l *Loader) Build(loaded Loaded) Result {
	origin := &loaded.Origin
	e := &entry.Entry{
		Value: loaded.Value, NotFound: loaded.Value.Ptr == nil, Scoped: isScoped(origin),
		Lineage: origin.Lineage, Born: origin.Began, Version: loaded.Stamp.ServerTime(origin.Began),
	}
	r := Result{Entry: e, Keep: l.NotFoundTTL > 0, Share: true}
	incomplete := origin.Incomplete
	if incomplete == nil {
		incomplete = l.addTags(loaded.Key, e)
	}
	if !e.NotFound {
		l.encode(&r, loaded.Written)
	}

	e.Deadlines = l.deadlinesOf(&loaded).CappedBy(origin.Deadlines)
	if incomplete != nil {
		// It has no dependencies to check, so it is born expired: reads that joined late go again.
		if !loaded.reported {
			l.cannotStore(incomplete)
		}
		e.Deps, e.Transient, e.Deadlines = entry.Deps{}, true, entry.EndingAt(0)
	}
	if l.SourceLag > 0 && !loaded.Written {
		// The source may not have had the change behind a recent invalidation yet.
		caughtUp := l.Node.State.Marks.History(loaded.At.With(e.Deps)).LastAt().Add(l.SourceLag)
		if caughtUp > origin.Began {
			e.Deadlines = e.CappedBy(entry.EndingAt(caughtUp))
		}
	}
	e.ScheduleRefresh(loaded.Ended.Sub(origin.Began))
	r.Keep = r.Keep && !e.Transient && e.Keep > loaded.Ended
	r.Share = r.Share && r.Keep
	return r
}

// encode sets r's Payload, decides where its value can be kept, and replaces the value
// by a copy where it can, since whoever made it may go on to change it.
func (l *Loader) encode(r *Result, written bool) {
	e := r.Entry
	payload, decoded, err := l.Codec.encode(e.Value)
	r.Payload, r.Keep, r.Share, e.Size = payload, true, err == nil, uint32(len(payload))
	switch {
	case err == nil:
	case errors.Is(err, ref.ErrLimit), l.BySize && payload == nil:
		r.Keep = false
		l.cannotStore(err)
	default:
		l.Unstorable.Add(1)
		l.warn(warnUnshared, "larder: a value is kept in this process only, so each process loads it; "+
			"change its type, or set an Options.Codec that carries it, or Options.Tier to LocalOnly", "error", err)
	}

	switch {
	case decoded.Ptr != nil:
		e.Value = decoded
	case l.User.Clone != nil:
		e.Value = l.User.Clone(e.Value)
	case written && holdsReferences(l.Codec.Type): // its strings and slices are still the writer's
		r.Keep = false
	}
}

// deadlinesOf returns those that the options, or the loader, give to what was loaded.
func (l *Loader) deadlinesOf(loaded *Loaded) entry.Deadlines {
	jittered := func(ttl time.Duration) clock.Time {
		return loaded.Ended.Add(ttl + time.Duration(float64(ttl)*l.Jitter*(2*rand.Float64()-1)))
	}
	if loaded.Origin.TTLEnds != clock.Never {
		return entry.EndingAt(loaded.Origin.TTLEnds)
	}
	limit := entry.EndingAt(loaded.Origin.UnaskedEnds)
	if loaded.Value.Ptr == nil && l.NotFoundTTL > 0 {
		return entry.EndingAt(jittered(l.NotFoundTTL)).CappedBy(limit)
	}
	fresh := jittered(l.TTL)
	return entry.Deadlines{Fresh: fresh, Stale: fresh.Add(l.Stale), Keep: fresh.Add(l.Stale + l.StaleIfError)}.CappedBy(limit)
}

// errorBasis returns what decides whether a loader's error is recent enough for a read
// that joined its load. An error such as "no rows" speaks of the data, as a value does.
func errorBasis(s *scope.Scope) *entry.Lineage {
	all := s.All()
	all.Deadlines = all.CappedBy(entry.EndingAt(all.UnaskedEnds))
	if all.Incomplete != nil {
		all.Deps, all.Deadlines = entry.Deps{}, entry.EndingAt(0)
	}
	return &all.Lineage
}

// addTags makes e depend on its Options.Tags, and on the other spelling of its key.
func (l *Loader) addTags(key entry.Key, e *entry.Entry) (err error) {
	var more []string
	if alias, ok := l.Keys.Alias(key.Ptr); ok {
		more = append(more, l.Node.Hider.HideRef(ref.Key(l.Name, alias)))
	}
	if l.User.Tags != nil && !e.NotFound {
		defer catch("Options.Tags", &err)
		for _, name := range l.User.Tags(key, e.Value) {
			if name == "" { // nothing can invalidate it, so the entry can do without
				l.warn(warnEmptyTag, "larder: Options.Tags returned an empty tag, which is ignored")
				continue
			}
			if err := ref.Check(ref.Tag(name)); err != nil {
				return fmt.Errorf("in Options.Tags: %w", err)
			}
			more, e.Bound = append(more, l.Node.Hider.HideRef(ref.Tag(name))), l.Node.State.Manual(e.Bound)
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

// cannotStore counts and reports a value that is returned without being cached.
func (l *Loader) cannotStore(err error) {
	l.Unstorable.Add(1)
	l.warn(warnUnstored, "larder: a value was returned but cannot be cached", "error", err)
}

// Package source is what any origin of changes needs from a process: to publish a
// batch with its ids kept secret, and to advance a watermark.
package source

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/follow"
	"github.com/larder-cache/larder/internal/coherence/publish"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/redis/store"
)

// An Instant is a reading of the log server's clock, in microseconds.
type Instant int64

// A Position is that of a record in the log. The zero Position is in no log.
type Position struct {
	Epoch uint64
	Pos   int64
}

// A Set makes the Sources of one process.
type Set struct {
	State     *view.State
	Store     *store.Store // nil without Redis
	Follower  *follow.Follower
	Publisher *publish.Publisher
	Hider     *envelope.Hider
}

// A Source is safe for concurrent use. Its caller does the retrying.
type Source struct {
	set   *Set
	name  string      // as Views and the log's metadata know it
	bound *view.Bound // set if it is tracked

	patience time.Duration // if it is tracked: how long it waits for one answer of Redis
	silent   atomic.Bool   // Redis has outlasted that, and has not answered Now since

	mu    sync.Mutex            // protects the fields below
	stops []func()              // one for each OnRefs
	told  []func(refs []string) // likewise
}

// Outbox returns the Source of the outbox with this name, which may be empty.
func (s *Set) Outbox(name string) *Source { return &Source{set: s, name: store.OutboxSource(name)} }

// Publish invalidates refs, given as users write them.
func (s *Set) Publish(ctx context.Context, refs []string) error {
	hidden := make([]string, len(refs))
	for i, text := range refs {
		hidden[i] = s.Hider.HideRef(text)
	}
	_, err := s.publish(ctx, hidden)
	return err
}

func (s *Set) publish(ctx context.Context, hidden []string) (Position, error) {
	if v := s.State.View(); v.Closed {
		return Position{}, view.ErrClosed
	} else if s.Store == nil && v.Failure != nil {
		return Position{}, v.Failure
	}
	last, _, err := s.Publisher.Publish(ctx, hidden, nil)
	if err != nil {
		return Position{}, err
	}
	return Position{last.Epoch, last.Pos}, nil
}

// HasLog reports whether the process has a Redis.
func (s *Source) HasLog() bool { return s.set.Store != nil }

// reachable spares a tracked source, which has another way to deliver, the wait
// for a Redis that is known to be failing.
func (s *Source) reachable() error {
	switch v := s.set.State.View(); {
	case v.Closed:
		return view.ErrClosed
	case s.bound != nil && v.Failure != nil:
		return errors.Join(errors.New("larder: Redis is unavailable"), v.Failure)
	}
	return nil
}

var errSilent = errors.New("larder: Redis has not answered in time")

// call runs fn, which uses Redis. A tracked source gives up early, and then leaves
// Redis alone until Now has an answer. Were it to wait as long as others do, its
// watermark would fall behind, and every process would stop serving its entries.
func (s *Source) call(ctx context.Context, fn func(context.Context) error) error {
	if s.silent.Load() {
		return errSilent
	}
	return s.try(ctx, fn)
}

func (s *Source) try(ctx context.Context, fn func(context.Context) error) error {
	if err := s.reachable(); err != nil {
		return err
	}
	if s.patience == 0 {
		return fn(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.patience, errSilent)
	defer cancel()
	err := fn(ctx)
	s.silent.Store(err != nil && errors.Is(context.Cause(ctx), errSilent))
	return err
}

// Now reads the log server's clock.
func (s *Source) Now(ctx context.Context) (now Instant, err error) {
	err = s.try(ctx, func(ctx context.Context) error {
		if v := s.set.State.View(); !s.HasLog() {
			now = Instant(v.ServerTime(s.set.State.Clock.Now()))
			return v.Failure
		}
		head, err := s.set.Store.Head(ctx)
		now = Instant(head.Time)
		return s.set.Store.Explain(err)
	})
	return now, err
}

// Epoch returns the log's epoch as of the last probe.
func (s *Source) Epoch() uint64 { return s.set.State.View().Epoch }

// EpochStart returns Epoch, and a time before which no entry of it began to load.
// That is 0 if the log no longer tells.
func (s *Source) EpochStart(ctx context.Context) (epoch uint64, began clock.Time, err error) {
	v := s.set.State.View()
	var records []store.Record
	err = s.call(ctx, func(ctx context.Context) (err error) {
		records, _, err = s.set.Store.Page(ctx, 0)
		return s.set.Store.Explain(err)
	})
	if err != nil {
		return 0, 0, err
	}
	if len(records) > 0 && records[0].Prev == 0 && records[0].Epoch == v.Epoch {
		began = v.LocalTime(records[0].Pos)
	}
	// The offset of the clocks may be from another server, or from before one was set back.
	if began > v.SyncedAt {
		began = 0
	}
	return v.Epoch, began, nil
}

// SetWatermark tells every process that each change committed before t has been
// published. An earlier t than the last is ignored.
func (s *Source) SetWatermark(ctx context.Context, t Instant) error {
	return s.call(ctx, func(ctx context.Context) error {
		if s.HasLog() {
			return s.set.Store.Explain(s.set.Store.SetWatermark(ctx, s.name, int64(t)))
		}
		s.change(func(v *view.View, known *view.Source) { known.Logged = max(known.Logged, v.LocalTime(int64(t))) })
		return nil
	})
}

// SyncLog probes now: it applies the log, and reads the watermark.
func (s *Source) SyncLog(ctx context.Context) error {
	if err := s.reachable(); err != nil {
		return err
	}
	return s.set.Follower.Sync(ctx)
}

// Watermark returns a time by which every commit has a mark in this process.
func (s *Source) Watermark() clock.Time { return s.set.State.View().Sources[s.name].Watermark() }

// Logged returns the watermark that came with the log, as of the last probe.
func (s *Source) Logged() clock.Time { return s.set.State.View().Sources[s.name].Logged }

func (s *Source) change(fn func(*view.View, *view.Source)) {
	s.set.State.Update(func(v *view.View) { v.ChangeSource(s.name, func(known *view.Source) { fn(v, known) }) })
}

package pgfollow

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

const (
	// A process asks again for a shape that it still uses after renewAfter. The leader
	// drops one that none has asked for in expireAfter, and ends its entries. The
	// difference is why no load can rely on a shape that is being dropped.
	renewAfter  = time.Hour
	expireAfter = 25 * time.Hour

	// registerWait limits how long a query waits for the leader.
	registerWait = 2 * time.Second
)

// registrations are the leader's answers since the last gap or change of schema.
type registrations struct {
	schema  uint64
	byGroup sync.Map // of registration
}

type registration struct {
	since, asked clock.Time
	refusal      error
}

func (k *registrations) get(shape pgshape.Shape) (r registration) {
	if value, ok := k.byGroup.Load(shape.Group()); ok {
		r = value.(registration)
	}
	return r
}

func (f *Follower) forget() { f.known.Store(&registrations{schema: f.schemas.Add(1)}) }

// forgetDropped forgets the shapes that refs say have been dropped. It replaces the
// registrations, so that an answer which is still on its way goes with the old ones.
func (f *Follower) forgetDropped(refs []string) {
	var dropped map[string]bool
	for _, ref := range refs {
		if group, ok := pgshape.Dropped(ref); ok {
			if dropped == nil {
				dropped = map[string]bool{}
			}
			dropped[strings.TrimPrefix(group, f.src.Ref("", ""))] = true
		}
	}
	for dropped != nil {
		old := f.known.Load()
		next := &registrations{schema: old.schema}
		for group, r := range old.byGroup.Range {
			if !dropped[group.(string)] {
				next.byGroup.Store(group, r)
			}
		}
		if f.known.CompareAndSwap(old, next) {
			return
		}
	}
}

// Drop asks the leader to stop matching the shapes with these groups, and does not wait. Their
// entries end in every process, and one that still wants a shape registers it again.
func (f *Follower) Drop(groups []string) {
	if groups != nil {
		f.member.enqueue(question{Look: true, Drop: groups})
	}
}

// Schema changes before this process applies the Refs of a change of schema or of a gap.
func (f *Follower) Schema() uint64 { return f.known.Load().schema }

// Register returns nil once every commit that a query starting now cannot see will
// be published for the shapes. Its errors hold no values.
func (f *Follower) Register(ctx context.Context, shapes ...pgshape.Shape) error {
	for attempt := 0; ; attempt++ {
		known, now := f.known.Load(), f.core.Now()
		var missing []pgshape.Shape
		for _, shape := range shapes {
			if r := known.get(shape); now.Sub(r.asked) > renewAfter {
				missing = append(missing, shape)
			} else if r.refusal != nil {
				return r.refusal
			}
		}
		if missing == nil {
			return nil
		}
		if attempt == 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, registerWait)
			defer cancel()
		}
		// If known is forgotten meanwhile, the answer goes with it and the next attempt asks again.
		if err := f.register(ctx, known, missing); err != nil {
			return f.withProblem(err)
		}
	}
}

var errStalled = errors.New("the database's changes are not arriving")

// Look returns nil once Schema reflects a reading of the catalog made after the call.
func (f *Follower) Look(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, registerWait)
	defer cancel()
	if err := f.register(ctx, f.known.Load(), nil); err != nil {
		return f.withProblem(err)
	}
	return nil
}

func (f *Follower) register(ctx context.Context, known *registrations, shapes []pgshape.Shape) error {
	leader := f.member.leaderStatus()
	if leader.leaseAge > f.stallLimit() || f.problem.Load() != nil && leader.silence > f.longestSilence() {
		return errStalled
	}
	r := question{Look: true}
	for _, shape := range shapes {
		r.Shapes = append(r.Shapes, []byte(shape.String()))
	}
	asked := f.core.Now()
	a, err := f.ask(ctx, r)
	if err != nil {
		return errStalled
	}
	for _, shape := range shapes {
		next := registration{since: f.core.Now(), asked: asked}
		if reason, refused := a.Refused[shape.Group()]; refused {
			next.refusal = errors.New(reason)
		} else if last := known.get(shape); last.refusal == nil && asked.Sub(last.asked) < expireAfter-renewAfter {
			next.since = last.since
		}
		known.byGroup.Store(shape.Group(), next)
	}
	return nil
}

// RegisteredAt returns the moment since which all the shapes have been registered
// without a lapse, or clock.Never if one is not.
func (f *Follower) RegisteredAt(shapes ...pgshape.Shape) (at clock.Time) {
	known := f.known.Load()
	for _, shape := range shapes {
		r := known.get(shape)
		if r.since == 0 || r.refusal != nil {
			return clock.Never
		}
		at = max(at, r.since)
	}
	return at
}

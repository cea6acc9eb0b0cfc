// Package load is where a cache's entries come from. A Loader runs the user's code and
// makes entries of what it returns; a RedisTier stores those, and reads back the ones
// that are still valid.
package load

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/scope"
)

// ErrNotFound is what a loader returns for a key that does not exist.
var ErrNotFound = errors.New("larder: not found")

// maxBatchDeps bounds the work of giving each key of a batch all that the batch read.
const maxBatchDeps = 64 * scope.MaxDeps

// Funcs are the user's functions for a cache. Any may be nil.
type Funcs struct {
	One   func(context.Context, entry.Key) (entry.Value, error)
	Many  func(context.Context, []entry.Key) ([]Found, error)
	Tags  func(entry.Key, entry.Value) []string
	Clone func(entry.Value) entry.Value
}

// A Loader is safe for concurrent use. Its settings are those of larder.Options.
type Loader struct {
	Node  *node.Node
	Name  string
	Log   *slog.Logger
	User  Funcs
	Codec Codec
	Keys  *keys.Layout
	Bound *view.Bound

	Timeout, TTL, Stale, StaleIfError, NotFoundTTL, SourceLag time.Duration
	Jitter                                                    float64
	BySize                                                    bool // the local tier is bounded by MaxBytes

	Unstorable atomic.Int64
	anyScoped  atomic.Bool
	warned     [warningKinds]atomic.Int64 // clock.Times
}

// A Call is one call of a loader, still to be made.
type Call struct {
	Flights  []*flight.Flight
	Own      func(context.Context) (entry.Value, error) // from GetWith
	Batch    bool                                       // it is for Many
	Parent   *scope.Call                                // of the loader that made the read, or nil
	Depth    int                                        // of that loader, if it waits for this one; else 0
	Required *view.Bound                                // what it reads from other caches must keep to this
	Turn     *flight.Turn                               // ended with the call

	Renew      func() // if not nil, it is called every RenewEvery meanwhile
	RenewEvery time.Duration
}

// A Load is one call of a loader, finished.
type Load struct {
	Stamp    *view.View // taken before the loader read anything
	Took     time.Duration
	Results  []Result       // one for each flight
	Err      error          // set if it failed as a whole
	ErrBasis *entry.Lineage // what the loader had read, if Err is its own
	Private  bool           // it is for its own caller alone
	Failed   bool           // as in scope.Call
}

// Fail makes err the outcome for each of the load's keys.
func (l *Load) Fail(keys int, err error) {
	l.Err, l.Results = err, make([]Result, keys)
	for i := range l.Results {
		l.Results[i].Err = err
	}
}

func (l *Loader) newScope(call Call) *scope.Scope {
	flights := call.Flights
	return scope.New(&scope.Call{
		Node: l.Node, Name: l.Name, Parent: call.Parent, Depth: call.Depth + 1, Turn: call.Turn,
		Lag: l.SourceLag, Required: l.Node.State.Merge(l.Bound, call.Required), Layout: l.Keys,
		Keys: func() []string {
			ids := make([]string, len(flights))
			for i, f := range flights {
				ids[i] = l.idOf(f)
			}
			return ids
		},
	}, l.Bound)
}

func (l *Loader) idOf(f *flight.Flight) string { return f.At.Ref[len(l.Name)+1:] }

// call runs all of the user's code that a load needs.
func (l *Loader) call(ctx context.Context, call Call, s *scope.Scope, stamp *view.View) ([]Result, error) {
	var (
		values       []entry.Value
		unasked, err error
	)
	s.Run(ctx, func() { values, unasked, err = l.callLoader(ctx, call) })
	if err != nil {
		return nil, err
	}

	whole, hasParts := s.Origin()
	if n := len(call.Flights); n > 1 && n*len(whole.Deps.Refs()) > maxBatchDeps {
		whole.Incomplete = fmt.Errorf("what one LoadMany call read is %w; use ForKey or Options.Tags", ref.ErrLimit)
	}
	results, ended := make([]Result, len(call.Flights)), l.Node.State.Clock.Now()
	for i, f := range call.Flights {
		loaded := Loaded{Key: f.Key, At: &f.At, Value: values[i], Origin: whole, Ended: ended, Stamp: stamp}
		loaded.reported = i > 0 && whole.Incomplete != nil
		if hasParts && whole.Incomplete == nil {
			loaded.Origin = s.OriginFor(whole, l.idOf(f))
		}
		if isScoped(&loaded.Origin) && scope.Of(ctx).Tx == nil {
			l.noteScoped()
		}
		if values[i].Ptr == nil && unasked != nil {
			loaded.Origin.Incomplete = unasked
		}
		results[i] = l.Build(loaded)
	}
	return results, nil
}

// callLoader returns a value for each flight, or none for a key that was not found.
// unasked is the error of match.
func (l *Loader) callLoader(ctx context.Context, call Call) (values []entry.Value, unasked, err error) {
	var value entry.Value
	switch {
	case call.Own != nil:
		value, err = call.Own(ctx)
	case call.Batch:
		return l.callMany(ctx, call.Flights)
	case l.User.One != nil:
		value, err = l.User.One(ctx, call.Flights[0].Key)
	default:
		err = fmt.Errorf("larder: cache %s has no loader; give New one, or use GetWith", l.Name)
	}
	if errors.Is(err, ErrNotFound) {
		value, err = entry.Value{}, nil
	}
	return []entry.Value{value}, nil, err
}

func (l *Loader) callMany(ctx context.Context, flights []*flight.Flight) (values []entry.Value, unasked, err error) {
	keys := make([]entry.Key, len(flights))
	for i, f := range flights {
		keys[i] = f.Key
	}
	found, err := l.User.Many(ctx, keys)
	if errors.Is(err, ErrNotFound) {
		// One missing row must not pass for an answer about every key.
		return nil, nil, fmt.Errorf("larder: cache %s: LoadMany must leave out the keys it does not find, but returned %q", l.Name, err.Error())
	}
	if err != nil {
		return nil, nil, err
	}
	values, unasked = l.match(flights, found)
	return values, unasked, nil
}

// isScoped is entry.Entry.Scoped.
func isScoped(o *scope.Origin) bool {
	return len(o.Deps.Refs()) > 0 || min(o.TTLEnds, o.UnaskedEnds) != clock.Never || o.Transient || o.Incomplete != nil
}

// AnyScoped reports whether the process has seen a Scoped entry of this cache.
func (l *Loader) AnyScoped() bool { return l.anyScoped.Load() }

func (l *Loader) noteScoped() {
	if !l.anyScoped.Load() { // a store on every load would make cores fight for the line
		l.anyScoped.Store(true)
	}
}

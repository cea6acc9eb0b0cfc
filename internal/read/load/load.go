// Package load runs the user's code for a cache, and makes entries of what it returns.
package load

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/coherence/node"
	"github.com/larder-cache/larder/internal/coherence/view"
	"github.com/larder-cache/larder/internal/format/envelope"
	"github.com/larder-cache/larder/internal/format/keys"
	"github.com/larder-cache/larder/internal/format/ref"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/read/turn"
)

// ErrNotFound is what a loader returns for a key that does not exist.
var ErrNotFound = errors.New("larder: not found")

// maxBatchDeps bounds the work of giving each key of a batch all that the batch read.
const maxBatchDeps = 64 * scope.MaxDeps

// A Loader is safe for concurrent use. Its settings are those of larder.Options.
type Loader[K comparable, V any] struct {
	Node  *node.Node
	Name  string
	Log   *slog.Logger
	One   func(context.Context, K) (V, error)
	Many  func(context.Context, []K) (map[K]V, error)
	Tags  func(K, V) []string
	Clone func(V) V
	Codec Codec[V]
	Keys  *keys.Encoder[K]
	Bound *view.Bound

	Timeout, TTL, Stale, StaleIfError, NotFoundTTL, SourceLag time.Duration
	Jitter                                                    float64

	plain, scoped atomic.Bool // see Plain and Scoped
	Unstorable    atomic.Int64
	Warn          rate.Sometimes
}

// A Call is one call of a loader, still to be made.
type Call[K comparable, V any] struct {
	Flights  []*flight.Flight[K, V]
	Own      func(context.Context) (V, error) // from GetWith
	Batch    bool                             // it is for Many
	Depth    int                              // of the loader that is calling; 0 if none is
	Required *view.Bound                      // what it reads from other caches must keep to this
	Turn     *turn.Turn                       // ended with the call

	Renew      func() // if not nil, it is called every RenewEvery meanwhile
	RenewEvery time.Duration
}

// A Load is one call of a loader, finished.
type Load[V any] struct {
	Stamp   *view.View // taken before the loader read anything
	Took    time.Duration
	Results []Result[V] // one for each flight
	Err     error       // set if it failed as a whole
	Private bool        // it is for its own caller alone
}

func (l *Loader[K, V]) newScope(call Call[K, V]) *scope.Scope {
	flights := call.Flights
	return scope.New(&scope.Call{
		Node: l.Node, Name: l.Name, Depth: call.Depth + 1, Turn: call.Turn, Lag: l.SourceLag, Required: l.Node.Merge(l.Bound, call.Required),
		Keys: func() []string {
			ids := make([]string, len(flights))
			for i, f := range flights {
				ids[i] = l.idOf(f)
			}
			return ids
		},
		Encoder: l.Keys,
	}, l.Bound)
}

func (l *Loader[K, V]) idOf(f *flight.Flight[K, V]) string { return f.Ref[len(l.Name)+1:] }

// call runs all of the user's code that a load needs.
func (l *Loader[K, V]) call(ctx context.Context, call Call[K, V], s *scope.Scope, stamp *view.View) (_ []Result[V], err error) {
	var (
		values  map[K]V
		value   V
		unasked error
	)
	s.Run(ctx, func() {
		switch {
		case call.Own != nil:
			value, err = call.Own(ctx)
		case call.Batch:
			keys := make([]K, len(call.Flights))
			for i, f := range call.Flights {
				keys[i] = f.Key
			}
			if values, err = l.Many(ctx, keys); errors.Is(err, ErrNotFound) {
				// One missing row must not pass for an answer about every key.
				err = fmt.Errorf("larder: cache %s: LoadMany must leave out the keys it does not find, but returned %q", l.Name, err.Error())
			} else if err == nil {
				values, unasked = l.respell(call.Flights, values)
			}
		case l.One != nil:
			value, err = l.One(ctx, call.Flights[0].Key)
		default:
			err = fmt.Errorf("larder: cache %s has no loader; give New one, or use GetWith", l.Name)
		}
	})
	found := err == nil
	if !found && !errors.Is(err, ErrNotFound) {
		return nil, err
	}

	whole, hasParts := s.Origin()
	if n := len(call.Flights); n > 1 && n*len(whole.Deps.Refs()) > maxBatchDeps {
		whole.Incomplete = fmt.Errorf("what one LoadMany call read is %w; use ForKey or Options.Tags", ref.ErrLimit)
	}
	results, ended := make([]Result[V], len(call.Flights)), l.Node.Clock.Now()
	for i, f := range call.Flights {
		if call.Batch {
			value, found = values[f.Key]
		}
		v := Value[K, V]{Key: f.Key, At: &f.Address, Value: value, NotFound: !found, Origin: whole, Ended: ended, Stamp: stamp}
		if v.Reported = i > 0 && whole.Incomplete != nil; hasParts && whole.Incomplete == nil {
			v.Origin = s.OriginFor(whole, l.idOf(f))
		}
		if !v.Private {
			l.learn(len(v.Deps.Refs()) > 0 || v.TTLEnds != clock.Never || v.Transient || v.Incomplete != nil, !found)
		}
		if !found && unasked != nil {
			v.Incomplete = unasked
		}
		results[i] = l.Build(v)
	}
	if whole.Private && scope.Of(ctx).Tx == nil {
		l.scoped.Store(true)
	}
	return results, nil
}

// Scoped reports whether the loader has been seen to say more about an entry than
// its value does. Entries carry that to the processes that read them.
func (l *Loader[K, V]) Scoped() bool { return l.scoped.Load() }

// Plain reports whether the loader has been seen to find values, and never to say more.
func (l *Loader[K, V]) Plain() bool { return l.plain.Load() && !l.Scoped() }

// LearnFrom notes what an entry in Redis shows of the loader.
func (l *Loader[K, V]) LearnFrom(h *envelope.Header) {
	l.learn(h.Scoped, h.NotFound || h.KeyStamp != h.Stamp)
}

func (l *Loader[K, V]) learn(scoped, inconclusive bool) {
	if scoped && !l.scoped.Load() {
		l.scoped.Store(true)
	} else if !scoped && !inconclusive && !l.plain.Load() {
		l.plain.Store(true)
	}
}

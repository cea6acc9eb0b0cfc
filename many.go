package larder

import (
	"context"
	"fmt"
	"slices"

	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/flight"
	"github.com/larder-cache/larder/internal/read/local"
)

// GetMany is Get for up to 10,000 keys. It reads those that the process lacks
// from Redis in one round trip for each 500, and loads the rest with one call of
// Options.LoadMany, or else in parallel on a quarter of Config.MaxLoads.
//
// Keys that are not found are absent from the result. If some keys fail, it
// returns the others together with a *BatchError.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if len(keys) > maxBatchKeys {
		return nil, c.core.tooManyKeys(len(keys))
	}
	r := c.core.newRequest(ctx)
	values := make(map[K]V, len(keys))
	var failures *BatchError[K]
	take := func(key K, a flight.Answer) {
		switch value, err := c.valueOf(a); {
		case err == nil:
			values[key] = value
		case a.Entry != nil: // not found
		case failures == nil:
			failures = &BatchError[K]{Errors: map[K]error{key: err}, first: err}
		default:
			failures.Errors[key] = err
		}
	}

	var missing []entry.Key
	for i, key := range keys {
		found := local.Get[K, V](&c.core.local, key)
		if a, ok := r.hit(found); ok {
			take(key, a)
		} else if r.servable(found) {
			take(key, r.read(c.box(key), found))
		} else {
			missing = append(slices.Grow(missing, len(keys)-i), c.box(key))
		}
	}
	r.readMany(missing, func(key entry.Key, a flight.Answer) { take(entry.KeyAs[K](key), a) })
	if failures != nil {
		return values, failures
	}
	return values, nil
}

func (c *cacheCore) tooManyKeys(n int) error {
	return fmt.Errorf("larder: cache %s: a batch of %d keys is %w of %d", c.name, n, ErrLimit, maxBatchKeys)
}

// readMany is read for keys that the local tier could not answer. It calls answered
// once for each element.
func (r *request) readMany(missing []entry.Key, answered func(entry.Key, flight.Answer)) {
	defer r.resume()
	r.many = true
	for len(missing) > 0 {
		var again []entry.Key
		for i, w := range r.joinMany(missing) {
			if a, ok := r.await(w); ok {
				r.deliver(missing[i], a)
				answered(missing[i], a)
			} else {
				again = append(again, missing[i])
			}
		}
		missing = again
	}
}

// joinMany is join for each key. The flights it opens run even if a key's
// MarshalText panics, because other reads may have joined them.
func (r *request) joinMany(keys []entry.Key) []waiter {
	waiters, opened := make([]waiter, len(keys)), make([]*flight.Flight, 0, len(keys))
	defer func() {
		if len(opened) > 0 {
			r.run(opened)
		}
	}()
	for i, key := range keys {
		waiters[i] = r.join(key)
		if waiters[i].opened {
			opened = append(opened, waiters[i].flight)
		}
	}
	return waiters
}

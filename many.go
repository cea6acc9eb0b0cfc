package larder

import (
	"context"
	"fmt"

	"github.com/larder-cache/larder/internal/read/flight"
)

// GetMany is Get for up to 10,000 keys. It reads those that the process lacks
// from Redis in one round trip for each 500, and loads the rest with one call of
// Options.LoadMany, or else in parallel on a quarter of Config.MaxLoads.
//
// Keys that are not found are absent from the result. If some keys fail, it
// returns the others together with a *BatchError.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	if len(keys) > maxBatchKeys {
		return nil, fmt.Errorf("larder: cache %s: a batch of %d keys is %w of %d", c.name, len(keys), ErrLimit, maxBatchKeys)
	}
	r := c.newRequest(ctx)
	r.many = true
	values := make(map[K]V, len(keys))
	var failures BatchError[K]
	r.readMany(keys, func(key K, a flight.Answer[V]) {
		switch value, err := r.deliver(key, a); {
		case err == nil:
			values[key] = value
		case a.Entry != nil: // not found
		case failures.first == nil:
			failures = BatchError[K]{Errors: map[K]error{key: err}, first: err}
		default:
			failures.Errors[key] = err
		}
	})
	if failures.first != nil {
		return values, &failures
	}
	return values, nil
}

// readMany is read for many keys. It calls answered once for each element.
func (r *request[K, V]) readMany(keys []K, answered func(K, flight.Answer[V])) {
	defer r.resume()
	var missing []K
	for i, key := range keys {
		if e := r.local.Get(key); r.servable(e) {
			answered(key, flight.Answer[V]{Entry: e, From: flight.Local})
			continue
		}
		if missing == nil {
			missing = make([]K, 0, len(keys)-i)
		}
		missing = append(missing, key)
	}
	for len(missing) > 0 {
		var again []K
		for i, w := range r.joinMany(missing) {
			if a, ok := r.await(w); ok {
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
func (r *request[K, V]) joinMany(keys []K) []waiter[K, V] {
	waiters, opened := make([]waiter[K, V], len(keys)), make([]*flight.Flight[K, V], 0, len(keys))
	defer func() {
		if len(opened) > 0 {
			r.run(opened)
		}
	}()
	for i, key := range keys {
		if waiters[i] = r.join(key); waiters[i].opened {
			opened = append(opened, waiters[i].flight)
		}
	}
	return waiters
}

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"time"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	localKeys  = 10_000
	localRound = 50 * time.Millisecond
)

var errNotAHit = errors.New("a read that should have hit went to the loader")

// A hitLoop reads a range of its keys, each straight from the library's own Get,
// and returns the sum of the ids it found. Each library has a loop of its own,
// since a call through an interface would add the same time to both sides of a
// ratio. The keys are built beforehand.
type hitLoop func(from, to int) (sum int64, err error)

// localWork is a variation on the local hit.
type localWork struct {
	parallel, tags, structKey bool
	invalidations             float64 // a second
}

// tenantKey is the key of the struct-key row.
type tenantKey struct {
	Tenant string
	ID     int64
}

func localRows() []experiment {
	all, pair := []string{larderName, otterName, sturdycName, cacheName, asideName}, []string{larderName, otterName}
	row := func(name, title string, contenders []string, w localWork) experiment {
		e := experiment{name: name, contenders: contenders, rounds: 3, prepare: w.prepare, lines: []line{
			{title: title + " ÷ otter", metric: "time", unit: nanoseconds, against: otterName, must: atMost(1), goal: atMost(0.7), plot: title},
			{title: "allocations", metric: "allocs", unit: count, must: atMost(0)},
		}}
		if w.invalidations > 0 {
			e.lines = append(e.lines, line{title: "invalidations made", metric: "invalidations", unit: perSecond, neutral: true})
		}
		return e
	}
	return []experiment{
		row("local", "Local hit, one goroutine", all, localWork{}),
		row("local-parallel", "Local hit, parallel", all, localWork{parallel: true}),
		row("local-tags", "Local hit with tags", pair, localWork{tags: true}),
		row("local-struct", "Local hit with a struct key", pair, localWork{structKey: true}),
		row("local-invalidating", "Local hit under 1,000 invalidations/s", all, localWork{tags: true, invalidations: 1000}),
	}
}

func (w localWork) prepare(l *lab, who string) func() sample {
	var src source
	s := setup{addr: testserver.StartRedis(l).Addr(), load: src.load, keys: l.size(localKeys, 20)}
	order := l.shuffled(s.keys)
	loop, invalidate := w.open(l, who, s, &src, order)
	workers := 1
	if w.parallel {
		workers = runtime.GOMAXPROCS(0)
	}
	hits := l.hitRounds(workers, order, loop)
	next := int64(s.keys) // invalidations name keys that are not read, so that every read stays a hit
	return func() sample {
		var measured sample
		if w.invalidations == 0 {
			measured = hits(l.span(localRound))
		} else {
			made, rate := l.during(w.invalidations, func(i int64) error { return invalidate(next + i) },
				func() { measured = hits(l.span(2 * localRound)) })
			next, measured["invalidations"] = next+made+pacedWriters, rate
		}
		measured[strayLoads] = src.takeLoads()
		return measured
	}
}

// open returns a warm cache's loop, and how another instance invalidates.
func (w localWork) open(l *lab, who string, s setup, src *source, order []int64) (hitLoop, func(id int64) error) {
	if w.structKey {
		key := func(id int64) tenantKey { return tenantKey{"acme", id} }
		load := func(ctx context.Context, k tenantKey) (product, error) { return src.load(ctx, k.ID) }
		return typedLoop(l, who, s, src, order, key, load, false), nil
	}
	switch who {
	case larderName:
		other := l.openLarder(s)
		return typedLoop(l, who, s, src, order, func(id int64) int64 { return id }, src.load, w.tags), func(id int64) error {
			if id%2 == 0 {
				return other.client.Invalidate(background, larder.Tag("unread:"+strconv.FormatInt(id, 10)))
			}
			return other.Invalidate(background, id)
		}
	case otterName: // it has no way to hear of another instance, so it invalidates itself
		c := l.open(who, s).(otterInstance)
		l.warm(src, s.keys, func(i int) error { return read(c, int64(i)) })
		return otterLoop(c.cache, c.load, order), func(id int64) error { return c.Invalidate(background, id) }
	}
	c, other := l.open(who, s), l.open(who, s)
	l.warm(src, s.keys, func(i int) error { return read(c, int64(i)) })
	return peerLoop(c, keysOf(order, keyOf)), func(id int64) error { return other.Invalidate(background, id) }
}

// typedLoop warms Larder or otter, which take keys of any type.
func typedLoop[K comparable](l *lab, who string, s setup, src *source, order []int64,
	key func(int64) K, load func(context.Context, K) (product, error), tags bool,
) hitLoop {
	var build func(keys []K) hitLoop
	if who == otterName {
		c := newOtter[K](l, s)
		build = func(keys []K) hitLoop { return otterLoop(c, otter.LoaderFunc[K, product](load), keys) }
	} else {
		var opts larder.Options[K, product]
		if tags {
			opts.Tags = func(_ K, p product) []string { return tagsOf(p.ID, 2) }
		}
		c := newLarder(l, l.openClient(s), s, load, opts)
		build = func(keys []K) hitLoop { return larderLoop(c, keys) }
	}
	each := build(keysOf(idsFrom(0, s.keys), key))
	l.warm(src, s.keys, func(i int) error {
		_, err := each(i, i+1)
		return err
	})
	return build(keysOf(order, key))
}

// tagsOf returns n tags, each of which a hundredth of the products share.
func tagsOf(id int64, n int) []string {
	tags := make([]string, n)
	for i := range tags {
		tags[i] = "group" + strconv.Itoa(i) + ":" + strconv.FormatInt(id/int64(i+1)%100, 10)
	}
	return tags
}

// hitChunk returns the number of hits between two looks at the clock.
func (l *lab) hitChunk() int { return l.size(1024, 16) }

// shuffled returns whole chunks of ids below n, in a seeded random order.
func (l *lab) shuffled(n int) []int64 {
	order := make([]int64, (n/l.hitChunk()+1)*l.hitChunk())
	for i := range order {
		order[i] = int64(i % n)
	}
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	return order
}

func keysOf[K comparable](ids []int64, key func(int64) K) []K {
	keys := make([]K, len(ids))
	for i, id := range ids {
		keys[i] = key(id)
	}
	return keys
}

// hitRounds returns what times loop for a while. Workers start far apart in the
// order, and each round goes on where the last one stopped. The time is that of the
// median chunk, which leaves out the moments when the machine ran something else.
func (l *lab) hitRounds(workers int, order []int64, loop hitLoop) func(time.Duration) sample {
	hitChunk := l.hitChunk()
	sums := make([]int64, len(order)/hitChunk)
	for i, id := range order {
		sums[i/hitChunk] += id
	}
	resume, times := 0, make([][]time.Duration, workers)
	return func(d time.Duration) sample {
		for worker := range times {
			times[worker] = times[worker][:0]
		}
		measured := l.repeat(workers, d, hitChunk, func(worker, i int) error {
			chunk := (resume + worker*len(sums)/workers + i) % len(sums)
			began := time.Now()
			sum, err := loop(chunk*hitChunk, (chunk+1)*hitChunk)
			times[worker] = append(times[worker], time.Since(began))
			if err == nil && sum != sums[chunk] {
				return errors.New("a hit returned the wrong product")
			}
			return err
		})
		resume += int(measured["ops"]) / hitChunk / workers
		measured["time"] = quantile(slices.Concat(times...), 0.5) / float64(hitChunk*workers)
		return measured
	}
}

const pacedWriters = 8

// during calls invalidate perSecond times a second while work runs. It returns
// how many calls it made, and at what rate.
func (l *lab) during(perSecond float64, invalidate func(i int64) error, work func()) (made int64, rate float64) {
	ctx, stop := context.WithCancel(background)
	defer stop()
	failed := make(chan error, 1)
	began := time.Now()
	go func() {
		var err error
		made, err = pace(ctx, pacedWriters, perSecond, invalidate)
		failed <- err
	}()
	work()
	stop()
	took := time.Since(began)
	l.Check(<-failed)
	return made, float64(made) / took.Seconds()
}

func larderLoop[K comparable](c *larder.Cache[K, product], keys []K) hitLoop {
	return func(from, to int) (sum int64, _ error) {
		for _, key := range keys[from:to] {
			p, err := c.Get(background, key)
			if err != nil {
				return 0, err
			}
			sum += p.ID
		}
		return sum, nil
	}
}

func otterLoop[K comparable](c *otter.Cache[K, product], load otter.Loader[K, product], keys []K) hitLoop {
	return func(from, to int) (sum int64, _ error) {
		for _, key := range keys[from:to] {
			p, err := c.Get(background, key, load)
			if err != nil {
				return 0, err
			}
			sum += p.ID
		}
		return sum, nil
	}
}

// peerLoop spares the peers the closure that a real caller makes for each read.
func peerLoop(c instance, keys []string) hitLoop {
	switch c := c.(type) {
	case sturdycInstance:
		fetch := func(context.Context) (product, error) { return product{}, errNotAHit }
		return func(from, to int) (sum int64, _ error) {
			for _, key := range keys[from:to] {
				p, err := c.cache.GetOrFetch(background, key, fetch)
				if err != nil {
					return 0, err
				}
				sum += p.ID
			}
			return sum, nil
		}
	case redisCacheInstance:
		do := func(*rediscache.Item) (any, error) { return nil, errNotAHit }
		return func(from, to int) (sum int64, _ error) {
			for _, key := range keys[from:to] {
				var p product
				if err := c.cache.Once(&rediscache.Item{Ctx: background, Key: key, Value: &p, TTL: ttl, Do: do}); err != nil {
					return 0, err
				}
				sum += p.ID
			}
			return sum, nil
		}
	}
	aside := c.(asideInstance)
	return func(from, to int) (sum int64, _ error) {
		for _, key := range keys[from:to] {
			p, err := aside.cache.Get(background, ttl, key, aside.load)
			if err != nil {
				return 0, err
			}
			sum += p.ID
		}
		return sum, nil
	}
}

package main

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// growthRow runs prepare at the usual size, where times is 1, and at ten times it.
func growthRow(name string, prepare func(l *lab, times int) func() sample, lines ...line) experiment {
	for i := range lines {
		lines[i].against = usual
	}
	return experiment{
		name: "growth-" + name, contenders: []string{usual, tenfold}, rounds: 0.6, noWarmUp: true, lines: lines,
		prepare: func(l *lab, who string) func() sample {
			if who == tenfold {
				return prepare(l, 10)
			}
			return prepare(l, 1)
		},
	}
}

// contents describes a full cache.
type contents struct{ keys, tags, valueBytes int }

const usualValueBytes = 300

func sizeRows() []experiment {
	row := func(name, title string, size unit, work float64, of func(l *lab, times int) (contents, int)) experiment {
		prepare := func(l *lab, times int) func() sample { return l.fill(of(l, times)) }
		return growthRow(name, prepare,
			line{title: title, metric: "size", unit: size},
			line{title: "bytes per entry in the process", metric: "local bytes", unit: byteSize, work: work},
			line{title: "bytes per entry in Redis", metric: "redis bytes", unit: byteSize, work: work},
			line{title: "filling, per key", metric: "fill", unit: nanoseconds, work: work},
			line{title: "local hit", metric: "hit", unit: nanoseconds, work: 1},
			line{title: "local hit in otter", metric: "otter hit", unit: nanoseconds, work: 1},
			line{title: "Redis hit, 64 goroutines", metric: "redis hit", unit: nanoseconds, work: work},
			line{title: "invalidating a key", metric: "invalidate", unit: nanoseconds, work: 1})
	}
	return []experiment{
		row("keys", "Keys", count, 1, func(l *lab, times int) (contents, int) {
			keys := times * l.size(100_000, 50)
			return contents{keys: keys}, keys
		}),
		row("tags", "Tags on each entry", count, 10, func(l *lab, times int) (contents, int) {
			return contents{keys: l.size(20_000, 100), tags: 2 * times}, 2 * times
		}),
		row("value", "Value size", byteSize, 10, func(l *lab, times int) (contents, int) {
			return contents{keys: l.size(20_000, 100), valueBytes: usualValueBytes * times}, usualValueBytes * times
		}),
		growthRow("tag-entries", prepareTagEntries,
			line{title: "Entries under one tag", metric: "size", unit: count},
			line{title: "invalidating the tag", metric: "time", unit: nanoseconds, work: 1}),
		growthRow("tags-seen", prepareTagsSeen,
			line{title: "Distinct tags invalidated", metric: "size", unit: count},
			line{title: "time per tag", metric: "time", unit: nanoseconds, work: 1},
			line{title: "memory kept in the process", metric: "local bytes", unit: byteSize, work: 10},
			line{title: "memory kept in Redis", metric: "redis bytes", unit: byteSize, work: 10}),
	}
}

// maker returns what makes products of about the wanted size.
func (c contents) maker() func(id int64) product {
	encoded, _ := json.Marshal(newProduct(int64(c.keys / 2))) // a product always encodes
	padding := strings.Repeat("x", max(c.valueBytes-len(encoded), 0))
	return func(id int64) product {
		p := newProduct(id)
		p.Description += padding
		return p
	}
}

// open returns an empty cache for c. Its Timeout is long, so that a pause of the
// garbage collector leaves nothing out of Redis.
func (c contents) open(l *lab, s setup, src *source, tags func(id int64) []string) larderInstance {
	s.keys, s.timeout = c.keys, max(l.options.timeout, 5*time.Second)
	build := c.maker()
	opts := larder.Options[int64, product]{LoadMany: func(_ context.Context, ids []int64) (map[int64]product, error) {
		src.loads.Add(int64(len(ids)))
		found := make(map[int64]product, len(ids))
		for _, id := range ids {
			found[id] = build(id)
		}
		return found, nil
	}}
	if tags != nil {
		opts.Tags = func(id int64, _ product) []string { return tags(id) }
	}
	client := l.openClient(s)
	return larderInstance{newLarder(l, client, s, nil, opts), client}
}

func (l *lab) warmUp(c larderInstance, keys int) time.Duration {
	ids := slices.Values(idsFrom(0, keys))
	return l.timed(func() error { return c.Warm(background, ids, larder.WarmOptions{}) })
}

// fill measures filling a cache once, and reading it in each round.
func (l *lab) fill(c contents, size int) func() sample {
	server := testserver.StartRedis(l)
	var src source
	var tags func(int64) []string
	if c.tags > 0 {
		tags = func(id int64) []string { return tagsOf(id, c.tags) }
	}
	both := c.open(l, setup{addr: server.Addr()}, &src, tags)
	redisOnly := c.open(l, setup{addr: server.Addr(), redisOnly: true}, &src, tags)

	keys := float64(c.keys)
	heap, stored := heapBytes(), redisBytes(l.Scope, server)
	took := l.warmUp(both, c.keys)
	heap, stored = heapBytes()-heap, redisBytes(l.Scope, server)-stored
	src.takeLoads()

	peer, build := newOtter[int64](l, setup{keys: c.keys}), c.maker()
	for id := range int64(c.keys) {
		peer.Set(id, build(id))
	}
	order := l.shuffled(c.keys)
	hits := l.hitRounds(1, order, larderLoop(both.Cache, order))
	otterHits := l.hitRounds(1, order, otterLoop(peer, otter.LoaderFunc[int64, product](src.load), order))
	return func() sample {
		d := l.span(redisRound)
		measured := sample{"size": float64(size), "local bytes": heap / keys, "redis bytes": stored / keys, "fill": float64(took) / keys}
		measured["hit"], measured["otter hit"] = hits(d)["time"], otterHits(d)["time"]
		measured["redis hit"] = l.repeat(l.size(crowd, 4), d, 1, func(worker, i int) error {
			return read(redisOnly, order[(worker+i*crowd)%len(order)])
		})["time"]
		measured[strayLoads] = src.takeLoads()

		victims := order[:min(c.keys, l.length(500, 10))]
		measured["invalidate"] = float64(l.timed(func() error {
			for _, id := range victims {
				if err := both.Invalidate(background, id); err != nil {
					return err
				}
			}
			return nil
		})) / float64(len(victims))
		_, err := both.GetMany(background, victims)
		l.Check(err)
		src.takeLoads()
		return measured
	}
}

func prepareTagEntries(l *lab, times int) func() sample {
	const tags = 10 // each is timed once in a round
	entries := times * l.size(500, 5)
	c := contents{keys: tags * entries}
	var src source
	name := func(id int64) string { return "group:" + strconv.FormatInt(id%tags, 10) }
	cache := c.open(l, setup{addr: testserver.StartRedis(l).Addr()}, &src, func(id int64) []string { return []string{name(id)} })
	return func() sample {
		unprofiled := *l
		unprofiled.profiled = false
		unprofiled.warmUp(cache, c.keys)
		if loads := src.takeLoads(); loads < float64(c.keys) {
			l.Fatalf("only %.0f of %d entries were loaded again after their tags were invalidated", loads, c.keys)
		}
		waits := make([]time.Duration, tags)
		for i := range waits {
			waits[i] = l.timed(func() error { return cache.client.Invalidate(background, larder.Tag(name(int64(i)))) })
		}
		return sample{"size": float64(entries), "time": quantile(waits, 0.5)}
	}
}

func prepareTagsSeen(l *lab, times int) func() sample {
	batches := times * l.size(1000, 2)
	return func() (measured sample) {
		l.nested(func(l *lab) {
			server := testserver.StartRedis(l)
			client := l.openClient(setup{addr: server.Addr()})
			heap, stored := heapBytes(), redisBytes(l.Scope, server)
			took := l.timed(func() error {
				for batch := range batches {
					refs := keysOf(idsFrom(int64(batch*batchSize), batchSize), func(id int64) larder.Ref {
						return larder.Tag("user:" + strconv.FormatInt(id, 10))
					})
					if err := client.Invalidate(background, refs...); err != nil {
						return err
					}
				}
				return nil
			})
			tags := float64(batches * batchSize)
			measured = sample{
				"size": tags, "time": float64(took) / tags,
				"local bytes": heapBytes() - heap, "redis bytes": redisBytes(l.Scope, server) - stored,
			}
		})
		return measured
	}
}

package main

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	crowd      = 64 // goroutines
	batchSize  = 100
	redisRound = 150 * time.Millisecond
)

// redisRows returns each row with everyone's default settings, with one codec in both
// Larder and plain, and with contexts that can end.
func redisRows() []experiment {
	var rows []experiment
	add := func(name, title string, contenders []string, ln line, sameCodecMust target, prepare func(*lab, string, setup) func() sample) {
		for _, codec := range []larder.Codec{{}, standardJSON, goccyJSON} {
			e := experiment{name: name, contenders: contenders, rounds: 2, prepare: func(l *lab, who string) func() sample {
				return prepare(l, who, setup{addr: testserver.StartRedis(l).Addr(), codec: codec})
			}}
			ln := ln
			if ln.title, ln.against = title+" ÷ plain", plainName; codec.Name == "" {
				ln.plot = title
				e.lines = []line{ln, {title: "allocations", metric: "allocs", unit: count}}
			} else {
				e.name, e.contenders = name+"-"+codec.Name, []string{larderName, plainName}
				ln.title, ln.must, ln.goal = "↳ both with one codec", sameCodecMust, target{}
				e.lines = []line{ln}
			}
			rows = append(rows, e)
		}
		ln.title, ln.against, ln.must, ln.goal = "↳ with a context that can end", plainName, target{}, target{}
		rows = append(rows, experiment{
			name: name + "-cancel", contenders: []string{larderName, plainName}, lines: []line{ln}, rounds: 2,
			prepare: func(l *lab, who string) func() sample {
				return prepare(l, who, setup{addr: testserver.StartRedis(l).Addr(), cancellable: true})
			},
		})
	}
	add("redis-64", "Redis hits, 64 goroutines", withRedis,
		line{metric: "rate", unit: perSecond, must: atLeast(3.5), goal: atLeast(5)}, atLeast(2.3), redisHits(crowd))
	add("redis-1", "Redis hits, one goroutine", withRedis,
		line{metric: "rate", unit: perSecond, must: atLeast(1), goal: atLeast(1.2)}, atLeast(0.9), redisHits(1))
	add("getmany", "GetMany of 100 from Redis", []string{larderName, sturdycName, plainName},
		line{metric: "time", unit: nanoseconds, must: atMost(1), goal: atMost(0.7)}, atMost(1.5), batchHits)
	add("cold", "Cold misses, 64 goroutines", withRedis,
		line{metric: "rate", unit: perSecond, must: atLeast(1), goal: atLeast(1.2)}, atLeast(0.7), coldMisses)
	return rows
}

// openFilled returns an instance without a local tier, whose keys are in Redis.
func (l *lab) openFilled(who string, s setup, keys int) (instance, *source) {
	src := new(source)
	s.load, s.redisOnly = src.load, true
	c := l.open(who, s)
	l.warm(src, keys, func(i int) error { return read(c, int64(i)) })
	return c, src
}

// redisHits gives each worker keys of its own, so that no two calls are merged.
func redisHits(workers int) func(*lab, string, setup) func() sample {
	return func(l *lab, who string, s setup) func() sample {
		workers, keys := l.size(workers, 4), l.size(crowd*64, 16)
		c, src := l.openFilled(who, s, keys)
		return func() sample {
			measured := l.repeat(workers, l.span(redisRound), 1, func(worker, i int) error {
				ctx, cancel := s.newContext()
				defer cancel()
				return readUnder(ctx, c, int64((worker+i*workers)%keys))
			})
			measured[strayLoads] = src.takeLoads()
			return measured
		}
	}
}

func batchHits(l *lab, who string, s setup) func() sample {
	batches := l.size(40, 1)
	ids := idsFrom(0, batches*batchSize)
	c, src := l.openFilled(who, s, len(ids))
	return func() sample {
		measured := l.repeat(1, l.span(redisRound), 1, func(_, i int) error {
			ctx, cancel := s.newContext()
			defer cancel()
			found, err := c.(batchReader).GetMany(ctx, ids[i%batches*batchSize:][:batchSize])
			if err == nil && found != batchSize {
				return fmt.Errorf("%s found %d keys of %d", who, found, batchSize)
			}
			return err
		})
		measured[strayLoads] = src.takeLoads()
		return measured
	}
}

// coldMisses reads keys that no tier has, from a loader that takes no time.
func coldMisses(l *lab, who string, s setup) func() sample {
	var src source
	var last atomic.Int64
	s.load = src.load
	c := l.open(who, s)
	rdb := l.openRedis(s)
	return func() sample {
		before := rdb.DBSize(background).Val()
		measured := l.repeat(l.size(crowd, 4), l.span(redisRound), 1, func(int, int) error {
			ctx, cancel := s.newContext()
			defer cancel()
			return readUnder(ctx, c, last.Add(1))
		})
		measured["loads"] = src.takeLoads()

		// A cache that gave up on Redis would look fast. Some store in the background.
		for patience := time.Now().Add(time.Second); ; time.Sleep(time.Millisecond) {
			if stored := rdb.DBSize(background).Val() - before; float64(stored) >= 0.99*measured["ops"] {
				return measured
			}
			if time.Now().After(patience) {
				l.state("**%s left some of its misses out of Redis, so its figure is too good.**", label(who))
				return measured
			}
		}
	}
}

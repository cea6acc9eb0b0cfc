package main

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func logRows() []experiment {
	delivery := func(work float64) []line {
		return []line{
			{title: "reaching another process, median", metric: "p50", unit: nanoseconds, work: work},
			{title: "reaching another process, p99", metric: "p99", unit: nanoseconds, work: work},
			{title: "Redis CPU per invalidation", metric: "cpu", unit: nanoseconds, work: work},
		}
	}
	return []experiment{
		growthRow("rate", prepareRate, append([]line{
			{title: "Invalidation rate", metric: "invalidations", unit: perSecond},
			{title: "local hit", metric: "time", unit: nanoseconds, work: 1},
		}, delivery(1)...)...),
		growthRow("followers", prepareFollowers, append([]line{
			{title: "Processes following the log", metric: "size", unit: count},
		}, delivery(10)...)...),
		growthRow("ceiling", prepareCeiling,
			line{title: "Highest sustained rate, by processes following", metric: "size", unit: count},
			line{title: "Refs, one in each call", metric: "single", unit: perSecond, work: 10},
			line{title: "Refs, 100 in each call", metric: "batched", unit: perSecond, work: 10}),
	}
}

// A feed is a log with one writing process, and followers in others.
type feed struct {
	*followers
	server *testserver.Redis
	writer larderInstance
	next   int64 // no product from here on has been invalidated
}

func (l *lab) openFeed(processes int) *feed {
	server := testserver.StartRedis(l)
	writer := l.openLarder(setup{addr: server.Addr(), load: new(source).load})
	return &feed{followers: l.startFollowers(larderName, server.Addr(), processes), server: server, writer: writer, next: localKeys}
}

func (f *feed) invalidate(id int64) error { return f.writer.Invalidate(background, id) }

func prepareRate(l *lab, times int) func() sample {
	f := l.openFeed(1)
	var src source
	s := setup{addr: f.server.Addr(), keys: l.size(localKeys, 20)}
	order := l.shuffled(s.keys)
	hits := l.hitRounds(1, order, typedLoop(l, larderName, s, &src, order, func(id int64) int64 { return id }, src.load, true))
	rate := 1000 * float64(times)
	return func() sample {
		// Delivery is timed first, and without the reader, which takes a whole core.
		var mu sync.Mutex // protects began
		began := map[int64]int64{}
		cpu := redisCPU(l.Scope, f.server)
		made, achieved := l.during(rate, func(int64) error {
			mu.Lock()
			id := f.next
			f.next, began[id] = id+1, time.Now().UnixNano()
			mu.Unlock()
			return f.invalidate(id)
		}, func() { time.Sleep(l.span(time.Second)) })
		cpu = redisCPU(l.Scope, f.server) - cpu
		first := f.next - made
		sent := keysOf(idsFrom(first, int(made)), func(id int64) int64 { return began[id] })
		f.drain()
		measured := f.delays(first, sent)
		measured["invalidations"], measured["cpu"] = achieved, cpu/float64(made)

		made, _ = l.during(rate, func(i int64) error { return f.invalidate(f.next + i) },
			func() { measured["time"] = hits(l.span(2 * redisRound))["time"] })
		f.next += made + pacedWriters
		measured[strayLoads] = src.takeLoads()
		return measured
	}
}

func prepareFollowers(l *lab, times int) func() sample {
	processes := times * l.size(5, 1)
	f := l.openFeed(processes)
	return func() sample {
		first, n := f.next, l.length(200, 5)
		f.next += int64(n)
		cpu := redisCPU(l.Scope, f.server)
		sent := l.sendSpaced(first, n, 10*time.Millisecond, f.invalidate)
		cpu = redisCPU(l.Scope, f.server) - cpu
		measured := f.delays(first, sent)
		measured["size"], measured["cpu"] = float64(processes), cpu/float64(n)
		return measured
	}
}

func prepareCeiling(l *lab, times int) func() sample {
	processes := times * l.size(5, 1)
	f := l.openFeed(processes)
	return func() sample {
		return sample{"size": float64(processes), "single": f.ceiling(1), "batched": f.ceiling(batchSize)}
	}
}

// drain waits until every follower has applied the whole log. It returns when the
// last one had, and how often they have dropped their local tiers.
func (f *feed) drain() (caughtUp time.Time, resets int64) {
	marker := f.next
	f.next++
	f.lab.Check(f.invalidate(marker))
	var last int64
	for _, a := range f.ask(question{First: marker, Count: 1, Arrivals: true}) {
		last, resets = max(last, a.Arrivals[0]), resets+a.Resets
	}
	return time.Unix(0, last), resets
}

// ceiling returns the Refs a second that reach every follower. Writers start
// unpaced, and slow down until no follower falls off the log or a MaxLag behind.
// It returns 0 if they still do at the last attempt.
func (f *feed) ceiling(batch int) float64 {
	const writers, attempts = 16, 6
	callsPerSecond := math.Inf(1)
	for range attempts {
		_, resetsBefore := f.drain()
		var calls int64
		var began, ended time.Time
		f.lab.timed(func() (err error) {
			ctx, cancel := context.WithTimeout(background, f.lab.span(time.Second))
			defer cancel()
			began = time.Now()
			calls, err = pace(ctx, writers, callsPerSecond, func(i int64) error {
				return f.writer.Cache.Invalidate(background, idsFrom(f.next+i*int64(batch), batch)...)
			})
			ended = time.Now()
			return err
		})
		f.next += (calls + writers) * int64(batch)
		caughtUp, resets := f.drain()
		rate := float64(calls) / caughtUp.Sub(began).Seconds()
		if resets == resetsBefore && caughtUp.Sub(ended) < maxLag {
			return rate * float64(batch)
		}
		callsPerSecond = 0.7 * rate
	}
	return 0
}

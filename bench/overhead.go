package main

import (
	"runtime"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func memoryRow() experiment {
	return experiment{name: "memory", contenders: []string{larderName, otterName}, rounds: 0.2, noWarmUp: true, prepare: prepareMemory, lines: []line{
		{title: "Bytes that a local entry costs beside its value", metric: "bytes", unit: byteSize, must: atMost(300), goal: atMost(200)},
	}}
}

// prepareMemory compares the heap of a full cache with that of the same values in a
// slice. It takes the mean over several sizes, since hash tables grow in steps.
func prepareMemory(l *lab, who string) func() sample {
	return func() sample {
		var overheads []float64
		for _, keys := range []int{50_000, 60_000, 71_000, 84_000} {
			var values []product
			var cached float64
			keys = l.size(keys, 20)
			l.nested(func(l *lab) {
				var src source
				c := l.open(who, setup{addr: testserver.StartRedis(l).Addr(), load: src.load, keys: keys, timeout: 20 * time.Second})
				empty := heapBytes()
				l.warm(&src, keys, func(i int) error { return read(c, int64(i)) })
				cached, values = heapBytes()-empty, make([]product, keys)
				l.Check(readAll(keys, func(i int) (err error) {
					values[i], err = c.Get(background, int64(i))
					return err
				}))
			})
			with := heapBytes()
			runtime.KeepAlive(values)
			overheads = append(overheads, (cached-(with-heapBytes()))/float64(keys))
		}
		return sample{"bytes": total(overheads) / float64(len(overheads))}
	}
}

func idleRow() experiment {
	return experiment{name: "idle", contenders: []string{larderName}, rounds: 0.2, noWarmUp: true, prepare: prepareIdle, lines: []line{
		{title: "Commands a second from an idle client", metric: "commands", unit: count, must: atMost(5), goal: atMost(4)},
	}}
}

func prepareIdle(l *lab, who string) func() sample {
	server := testserver.StartRedis(l)
	l.Check(read(l.open(who, setup{addr: server.Addr(), load: new(source).load}), 1))
	return func() sample {
		d := l.span(10 * time.Second)
		return sample{"commands": float64(l.countCommands(server, func() { time.Sleep(d) })) / d.Seconds()}
	}
}

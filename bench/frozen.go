package main

import (
	"slices"
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func frozenRow() experiment {
	return experiment{
		name: "frozen", contenders: append(slices.Clone(withRedis), reference), rounds: 0.6, noWarmUp: true, prepare: prepareFrozen,
		lines: []line{
			{
				title: "Median miss with Redis frozen ÷ the loader alone", metric: "p50", unit: nanoseconds,
				against: reference, reference: "loader", must: atMost(1.1), goal: atMost(1), plot: "Median miss with Redis frozen",
			},
			{title: "slowest miss", metric: "max", unit: nanoseconds, reference: "loader"},
			{title: "reads that failed", metric: "errors", unit: count, combine: total},
		},
	}
}

func prepareFrozen(l *lab, who string) func() sample {
	server := testserver.StartRedis(l)
	src := source{delay: 10 * time.Millisecond}
	var id int64
	return func() (measured sample) {
		l.nested(func(l *lab) { // a new instance, so that each round starts healthy
			c := l.open(who, setup{addr: server.Addr(), load: src.load, timeout: 100 * time.Millisecond})
			testserver.Eventually(l, "a first read", func() bool { id++; return read(c, id) == nil })
			server.Freeze()
			defer server.Thaw()

			waits, failures := make([]time.Duration, l.length(7, 3)), 0.0
			l.timed(func() error {
				for i := range waits {
					id++
					began := time.Now()
					if read(c, id) != nil { // the caller has to fall back by itself
						failures++
						if _, err := src.load(background, id); err != nil {
							return err
						}
					}
					waits[i] = time.Since(began)
				}
				return nil
			})
			measured = sample{"p50": quantile(waits, 0.5), "max": quantile(waits, 1), "errors": failures}
		})
		return measured
	}
}

package main

import (
	"time"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func deliveryRow() experiment {
	return experiment{name: "delivery", contenders: []string{larderName, asideName, reference}, noWarmUp: true, prepare: prepareDelivery, lines: []line{
		{
			title: "Invalidation reaching another process, p99 ÷ bare Pub/Sub", metric: "p99", unit: nanoseconds,
			against: reference, reference: "Pub/Sub", must: atMost(3), goal: atMost(1.5), plot: "Invalidation reaching another process, p99",
		},
		{title: "median", metric: "p50", unit: nanoseconds, against: reference, reference: "Pub/Sub"},
	}}
}

func prepareDelivery(l *lab, who string) func() sample {
	s := setup{addr: testserver.StartRedis(l).Addr(), load: new(source).load}
	var send func(id int64) error
	if who == reference {
		rdb := l.openRedis(s)
		send = func(id int64) error { return rdb.Publish(background, channel, keyOf(id)).Err() }
	} else {
		c := l.open(who, s)
		send = func(id int64) error { return c.Invalidate(background, id) }
	}
	f := l.startFollowers(who, s.addr, 1)
	n := l.length(1000, 10)
	l.state("%s invalidations a round, a millisecond apart.", grouped(n))
	var next int64
	round := func(n int) sample {
		first := next
		next += int64(n)
		f.ask(question{First: first, Count: n})
		return f.delays(first, l.sendSpaced(first, n, time.Millisecond, send))
	}
	round(10)
	return func() sample { return round(n) }
}

// sendSpaced sends n invalidations with a gap after each, and returns when each
// began, in Unix nanoseconds.
func (l *lab) sendSpaced(first int64, n int, gap time.Duration, send func(id int64) error) []int64 {
	sent := make([]int64, n)
	l.timed(func() error {
		for i := range sent {
			sent[i] = time.Now().UnixNano()
			if err := send(first + int64(i)); err != nil {
				return err
			}
			time.Sleep(gap)
		}
		return nil
	})
	return sent
}

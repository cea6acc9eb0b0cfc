package events

import (
	"flag"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

var (
	processes = flag.Int("processes", 50, "the processes of BenchmarkInvalidateInAFleet")
	period    = flag.Duration("period", 5*time.Second, "how long each of its fleets invalidates")
)

// Every process follows the log and calls Invalidate, one key at a time, as fast as
// it can. The released commit does the same in the same run.
func BenchmarkInvalidateInAFleet(b *testing.B) {
	programs := map[string]string{"released": buildReleased(b), "today": testserver.Build(b, "./service/peer")}
	rates := map[string]float64{}
	for _, name := range []string{"released", "today"} {
		b.Run(name, func(b *testing.B) {
			f := newFleet(b, testserver.StartRedis(b).URL(), 0)
			members := make([]*member, *processes)
			for i := range members {
				members[i] = f.spawn(programs[name])
			}
			var calls atomic.Int64
			for b.Loop() {
				var all sync.WaitGroup
				until := time.Now().Add(*period)
				for i, m := range members {
					all.Go(func() {
						calls.Add(int64(m.do(service.Request{Op: service.Repeat, Cache: service.Item, IDs: []int{i << 24}, Until: until}).Calls))
					})
				}
				all.Wait()
			}
			rates[name] = float64(calls.Load()) / b.Elapsed().Seconds()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rates[name], "calls/s")
			if rates["released"] > 0 {
				b.ReportMetric(rates[name]/rates["released"], "×released")
			}
		})
	}
}

package main

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// background is the context of a measured call, unless its row says otherwise.
var background = context.Background()

// together runs work on n goroutines, and returns the first error.
func together(n int, work func(worker int) error) error {
	var group errgroup.Group
	for worker := range n {
		group.Go(func() error { return work(worker) })
	}
	return group.Wait()
}

// repeat has each worker call step, at least once, until d has passed. A step
// does perStep operations. The sample says what one operation costs.
func (l *lab) repeat(workers int, d time.Duration, perStep int, step func(worker, i int) error) sample {
	var steps atomic.Int64
	var before, after runtime.MemStats
	took := l.timed(func() error {
		runtime.ReadMemStats(&before)
		defer runtime.ReadMemStats(&after)
		began := time.Now()
		return together(workers, func(worker int) error {
			i := 0
			for ; i == 0 || time.Since(began) < d; i++ {
				if err := step(worker, i); err != nil {
					return err
				}
			}
			steps.Add(int64(i))
			return nil
		})
	})
	ops := float64(steps.Load()) * float64(perStep)
	return sample{
		"ops": ops, "time": float64(took) / ops, "rate": ops / took.Seconds(),
		"allocs": math.Round(float64(after.Mallocs-before.Mallocs)/ops*10) / 10,
	}
}

// pace calls step with 0, 1, 2... perSecond times a second until ctx ends, and
// returns how many calls it made. It catches up after a delay, if it can.
func pace(ctx context.Context, workers int, perSecond float64, step func(i int64) error) (int64, error) {
	var next, done atomic.Int64
	began := time.Now()
	err := together(workers, func(int) error {
		for {
			i := next.Add(1) - 1
			time.Sleep(time.Duration(float64(i)/perSecond*float64(time.Second)) - time.Since(began))
			if i > 0 && ctx.Err() != nil {
				return nil
			}
			if err := step(i); err != nil {
				return err
			}
			done.Add(1)
		}
	})
	return done.Load(), err
}

// quantile returns the nearest-rank quantile of values, which it sorts.
func quantile[T time.Duration | float64](values []T, q float64) float64 {
	slices.Sort(values)
	return float64(values[max(int(math.Ceil(q*float64(len(values))))-1, 0)])
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// heapBytes returns the size of the live heap.
func heapBytes() float64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func redisInfo(s *testserver.Scope, server *testserver.Redis, section string) map[string]string {
	text, err := server.Client().Info(background, section).Result()
	s.Check(err)
	fields := map[string]string{}
	for field := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(field), ":")
		fields[name] = value
	}
	return fields
}

// redisSum adds up numeric fields of INFO.
func redisSum(s *testserver.Scope, server *testserver.Redis, section string, names ...string) (sum float64) {
	fields := redisInfo(s, server, section)
	for _, name := range names {
		value, err := strconv.ParseFloat(fields[name], 64)
		if err != nil {
			s.Check(fmt.Errorf("INFO %s: %w", name, err))
		}
		sum += value
	}
	return sum
}

// redisBytes returns the server's memory, less its clients' buffers.
func redisBytes(s *testserver.Scope, server *testserver.Redis) float64 {
	return redisSum(s, server, "memory", "used_memory") - redisSum(s, server, "memory", "mem_clients_normal")
}

// redisCPU returns the processor time that the server has used, in nanoseconds.
func redisCPU(s *testserver.Scope, server *testserver.Redis) float64 {
	return redisSum(s, server, "cpu", "used_cpu_user", "used_cpu_sys") * float64(time.Second)
}

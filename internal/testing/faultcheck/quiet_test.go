package faultcheck_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/faultcheck"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	// quiet is the cache whose rows never change, so that each of its loads after
	// the first is the cost of a fault.
	quiet      = "quiet"
	quietCount = 24

	// settledPrefix starts a line with the time at which a process began to read the
	// quiet cache, and needed no load.
	settledPrefix = "settled"
)

// readQuiet reads the whole quiet cache once per MaxLag, and records its loads.
// Its entries have dependencies, tracked or tags, which makes them the harder kind to keep.
func readQuiet(ctx context.Context, client *larder.Client, tier larder.Tier, src source, history *faultcheck.Recorder) {
	var loaded atomic.Bool
	opts := options{TTL: 24 * time.Hour, Tier: tier, LoadTimeout: loadTimeout, OutliveRedis: src.tracked}
	if !src.tracked {
		opts.Tags = func(id int, _ faultcheck.Value) []string { return []string{keyRef(quiet, id)} }
	}
	cache, err := larder.New(client, quiet, func(ctx context.Context, id int) (faultcheck.Value, error) {
		history.Load(now())
		loaded.Store(true)
		rows, err := src.read(ctx, keyRef(quiet, id))
		return faultcheck.Value{Rows: rows}, err
	}, opts)
	check(err)
	ids := make([]int, quietCount)
	for id := range ids {
		ids[id] = id
	}
	for ; ctx.Err() == nil; time.Sleep(maxLag) {
		began := now()
		_, err := cache.GetMany(context.Background(), ids)
		if check(err); !loaded.Swap(false) {
			fmt.Println(settledPrefix, int64(began))
		}
	}
}

// settle waits until every worker has read the quiet cache without a load, so that
// no fault is charged for the one before.
func (f *fleet) settle(since faultcheck.Time) {
	if !f.judgeLoads {
		return
	}
	for _, m := range f.workers {
		testserver.Eventually(f.t, m.part.Name+" to stop loading quiet entries", func() bool {
			f.requireAlive()
			var began faultcheck.Time
			return scanLast(f, m.process, settledPrefix, &began) && began > since
		})
	}
}

// scanLast reads the values after prefix in the last whole line that has it, if there is one.
func scanLast[T ~int64](f *fleet, process *testserver.Process, prefix string, into ...*T) bool {
	out := process.Stdout()
	out = out[:strings.LastIndex(out, "\n")+1]
	at := strings.LastIndex(out, prefix)
	if at < 0 {
		return false
	}
	line := strings.NewReader(out[at+len(prefix):])
	for _, value := range into {
		_, err := fmt.Fscan(line, value)
		must(f.t, err)
	}
	return true
}

package faultcheck_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder/internal/testing/faultcheck"
)

const (
	localReaders, writers    = 3, 2
	stressWriters, stressIDs = 6, 4
	repeats                  = 8

	// The pauses leave the servers and the other processes their share of the CPU.
	keysPerBurst, readPause = 12, 10 * time.Millisecond
	writePause              = 50 * time.Millisecond

	// A process that is killed loses at most this much of its history.
	flushInterval    = 100 * time.Millisecond
	flushesPerSample = 5

	// progressPrefix starts a line with the reads, local hits, Redis hits and
	// changes that are in a process's file so far.
	progressPrefix = "recorded"
)

// A workload reads and changes a subject at random, and records what happens.
type workload struct {
	subject
	src          source
	writers, ids int
	history      *faultcheck.Recorder
	synced       atomic.Int64 // the faultcheck.Time at which the last successful Sync began
	changes      atomic.Int64
}

func (w *workload) run(ctx context.Context, seed uint64) {
	var actors sync.WaitGroup
	repeat := func(times int, pause time.Duration, act func(*rand.Rand)) {
		seed++
		rng := rand.New(rand.NewPCG(seed, 0))
		actors.Go(func() {
			for ctx.Err() == nil {
				for range times {
					act(rng)
				}
				time.Sleep(time.Duration(rng.Int64N(int64(2 * pause))))
			}
		})
	}
	// Reads that wait for Redis have a goroutine to themselves, or they would
	// leave little time for local hits.
	var local, remote []*shelf
	for i := range w.shelves {
		if s := &w.shelves[i]; s.remote {
			remote = append(remote, s)
		} else {
			local = append(local, s)
		}
	}
	for range localReaders {
		repeat(keysPerBurst, readPause, func(rng *rand.Rand) { w.read(rng, pick(rng, local)) })
	}
	if remote != nil {
		repeat(1, 2*readPause, func(rng *rand.Rand) { w.read(rng, pick(rng, remote)) })
	}
	for range w.writers {
		repeat(1, writePause, w.change)
	}
	if w.readQuiet != nil {
		actors.Go(func() { w.readQuiet(ctx, w.history) })
	}

	var reads int64
	flush := func(sample *faultcheck.Sample) {
		changes := w.changes.Load()
		n, err := w.history.Flush(sample)
		check(err)
		if reads += n; sample != nil {
			fmt.Println(progressPrefix, reads, sample.LocalHits, sample.RedisHits, changes)
		}
	}
	for i := 0; ctx.Err() == nil; i++ {
		if i%flushesPerSample == 0 {
			flush(w.sample())
		} else {
			flush(nil)
		}
		time.Sleep(flushInterval)
	}
	actors.Wait()
	flush(nil)
}

func (w *workload) sample() *faultcheck.Sample {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	s := &faultcheck.Sample{Goroutines: runtime.NumGoroutine(), HeapBytes: live[0].Value.Uint64()}
	s.LocalHits, s.RedisHits = w.hits()
	return s
}

// pickID favours low ids. Hot keys make races; on cold ones a stale value lasts
// long enough to be seen before the next change removes it.
func (w *workload) pickID(rng *rand.Rand) int { return rng.IntN(1 + rng.IntN(w.ids)) }

func (w *workload) begin(call string) faultcheck.Read {
	synced := faultcheck.Time(w.synced.Load())
	return faultcheck.Read{Call: call, Synced: synced, Start: now()}
}

func (w *workload) end(read faultcheck.Read, key string, value faultcheck.Value, err error) {
	read.Key, read.Value = key, value
	if err != nil {
		read.Err = "the error: " + err.Error()
	}
	w.history.Read(read)
}

func (w *workload) get(s *shelf, id int) {
	read := w.begin("Get")
	value, err := s.get(context.Background(), id)
	w.end(read, s.keys[id], value, err)
}

// read reads one key, or a batch, several times over. That gives hits even on a
// machine so slow that the caches never warm up between faults.
func (w *workload) read(rng *rand.Rand, s *shelf) {
	if s.getMany == nil || rng.IntN(8) > 0 {
		id := w.pickID(rng)
		for range repeats {
			w.get(s, id)
		}
		return
	}
	ids := make([]int, 8)
	for i := range ids {
		ids[i] = w.pickID(rng)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	for range repeats {
		read := w.begin("GetMany")
		values, err := s.getMany(context.Background(), ids)
		for _, id := range ids {
			w.end(read, s.keys[id], values[id], err)
		}
	}
}

// change makes one change or Sync, and at once reads the id from every cache.
func (w *workload) change(rng *rand.Rand) {
	ctx, s, id := context.Background(), &w.shelves[rng.IntN(len(w.shelves))], w.pickID(rng)
	invalidate := func(call, ref string) {
		if w.src.tracked {
			w.history.Change(w.src.commitTracked(ref))
			w.changes.Add(1)
			return
		}
		row := w.src.commit(ref)
		w.record(call, row, w.invalidate(ctx, ref))
	}
	switch n := rng.IntN(200); {
	case n < 1:
		invalidate("Clear", clearRef(s.cache))
	case n < 6:
		invalidate("Invalidate", groupRef(id))
	case n < 16 && w.sync != nil:
		if began := now(); w.sync(ctx) == nil {
			w.synced.Store(int64(began))
		}
	case s.cache == ledger:
		row := w.src.commit(keyRef(ledger, id))
		w.history.Change(faultcheck.Change{Row: row, Call: "COMMIT", Outcome: faultcheck.Committed, Done: now()})
		w.changes.Add(1)
	case n < 80 && s.write != nil && !w.src.tracked:
		var row faultcheck.Row
		err := s.write(ctx, id, func() { row = w.src.commit(keyRef(s.cache, id)) })
		w.record("Write", row, err)
	default:
		invalidate("Invalidate", keyRef(s.cache, id))
	}
	w.get(s, id)
	for i := range w.shelves {
		w.get(&w.shelves[i], id)
	}
}

func (w *workload) record(call string, row faultcheck.Row, err error) {
	change := faultcheck.Change{Row: row, Call: call, Done: now()}
	if err != nil {
		change.Outcome = faultcheck.Failed
	}
	w.history.Change(change)
	w.changes.Add(1)
}

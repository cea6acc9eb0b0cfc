package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/journal"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

func TestABatchGoesWhenItIsFullOrOld(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		bySize, byAge, ctx := newTable(), newTable(), patient(t)
		views := bySize.counter(t, client, counterOptions{Interval: never, SinkTimeout: time.Hour, BatchSize: 3})
		for _, key := range []string{"c", "c", "b", "a", "d"} {
			check(t, views.Add(ctx, key, 1))
		}
		check(t, byAge.cache(t, client, cacheOptions{Interval: 20 * time.Millisecond}).Put(ctx, "a", "x"))
		testserver.Eventually(t, "both batches", func() bool { return len(bySize.all()) > 0 && len(byAge.all()) > 0 })
		if calls := bySize.sinkCalls(); len(calls) != 1 || !slices.Equal(calls[0], []string{"a", "b", "c"}) {
			t.Fatalf("batches %v", calls)
		}
		if b := backlog(t, client, "views"); b.Oldest <= 0 || b.Oldest > time.Minute {
			t.Fatalf("backlog %+v", b)
		}
	})
}

func TestAPoisonRecordBecomesADeadLetterAndTheRestArrive(t *testing.T) {
	testserver.SkipIfShort(t)
	for name, fail := range map[string]func() error{
		"rejected": func() error { return fmt.Errorf("too long: %w", writebehind.ErrRejected) },
		"error":    func() error { return errors.New("status 500") },
		"panic":    func() error { panic("nil map") },
		"goexit":   func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			onEachJournal(t, func(t *testing.T, client *larder.Client) {
				db, ctx := newTable(), patient(t)
				db.intercept(func(keys []string, commit func()) error {
					if slices.Contains(keys, "17") {
						return fail()
					}
					commit()
					return nil
				})
				views := db.counter(t, client, counterOptions{Interval: never, MaxAttempts: 2})
				for i := range 100 {
					check(t, views.Add(ctx, fmt.Sprint(i), 1))
				}
				check(t, views.Flush(ctx))
				wantBacklog(t, client, "views", 0, 1)
				if len(db.all()) != 99 || len(db.sinkCalls()) > 30 {
					t.Fatalf("%d rows from %d batches", len(db.all()), len(db.sinkCalls()))
				}
				wantGet(t, views, "17", int64(1))
			})
		})
	}
}

func TestAnOutageOfTheSinkMakesNoDeadLetters(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: never, MaxAttempts: 1})
		check(t, errors.Join(views.Add(ctx, "a", 1), views.Flush(ctx), views.Add(ctx, "a", 1), views.Add(ctx, "b", 1)))

		impatient, giveUp := context.WithCancel(ctx)
		defer giveUp()
		db.intercept(func([]string, func()) error {
			if len(db.sinkCalls()) > 5 {
				giveUp()
			}
			return errDown
		})
		err := views.Flush(impatient)
		wantError(t, err, context.Canceled)
		wantError(t, err, errDown)
		wantBacklog(t, client, "views", 2, 0)

		db.intercept(nil)
		if check(t, views.Flush(ctx)); db.row("a").n != 2 || db.row("b").n != 1 {
			t.Fatalf("rows %v", db.all())
		}
	})
}

func TestAnAmountIsRetriedUnchangedWhetherOrNotItHadCommitted(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: never})
		for _, key := range []string{"committed", "rolled back"} {
			db.intercept(func(_ []string, commit func()) error {
				if db.intercept(nil); key == "committed" {
					commit()
				}
				return errors.Join(views.Add(ctx, key, 1), errDown)
			})
			check(t, errors.Join(views.Add(ctx, key, 5), views.Flush(ctx), views.Flush(ctx)))
			if db.row(key).n != 6 {
				t.Fatalf("rows %v", db.all())
			}
		}
	})
}

func TestANewerValueReplacesADeadLetter(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		carts := db.cache(t, client, cacheOptions{Interval: never})
		db.refuse("a", writebehind.ErrRejected)
		check(t, errors.Join(carts.Put(ctx, "a", "bad"), carts.Flush(ctx)))
		wantBacklog(t, client, "cart", 0, 1)

		// The next value is rejected too, while a third is already waiting.
		db.intercept(func([]string, func()) error {
			db.intercept(nil)
			return errors.Join(carts.Put(ctx, "a", "good"), writebehind.ErrRejected)
		})
		check(t, errors.Join(carts.Put(ctx, "a", "worse"), carts.Flush(ctx)))
		wantBacklog(t, client, "cart", 0, 0)
		if db.row("a").value != "good" {
			t.Fatalf("rows %v", db.all())
		}
	})
}

// replay does what `larder deadletter replay` does.
func replay(t *testing.T, client *larder.Client, name string) {
	t.Helper()
	j := journal.OpenRedis(addon.Of(client), journal.Config{Name: name})
	letters, err := j.DeadLetters(patient(t), 0, 100)
	check(t, err)
	for _, letter := range letters {
		check(t, second(j.Replay(patient(t), []journal.Record{letter.Record})))
	}
}

func TestAReplayedAmountIsCountedOnceWhetherOrNotItHadCommitted(t *testing.T) {
	t.Parallel()
	client, db, ctx := open(t, testserver.StartRedis(t).URL()), newTable(), patient(t)
	views := db.counter(t, client, counterOptions{Interval: never, BatchSize: 1})
	db.intercept(func(keys []string, commit func()) error {
		if keys[0] == "committed" {
			commit()
		}
		return writebehind.ErrRejected
	})
	check(t, errors.Join(views.Add(ctx, "committed", 5), views.Add(ctx, "refused", 5), views.Flush(ctx)))
	db.intercept(nil)
	check(t, errors.Join(views.Add(ctx, "committed", 1), views.Add(ctx, "refused", 1), views.Flush(ctx)))
	wantBacklog(t, client, "views", 0, 2)
	wantGet(t, views, "committed", int64(6))
	wantGet(t, views, "refused", int64(6))

	replay(t, client, "views")
	if check(t, views.Flush(ctx)); db.row("committed").n != 6 || db.row("refused").n != 6 {
		t.Fatalf("rows %v", db.all())
	}
}

func TestAFlusherThatWakesUpLateIsHarmless(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	late := db.counter(t, open(t, server.URL()), counterOptions{Interval: never, SinkTimeout: 50 * time.Millisecond, BatchSize: 1})
	stalled := db.stallOnce(t, false)
	check(t, late.Add(ctx, "a", 5))
	await(t, "the first flusher to stall", stalled.reached)

	// Another takes the batch over, and then holds the key's next one uncommitted.
	client := open(t, server.URL())
	prompt := db.counter(t, client, counterOptions{Interval: never, SinkTimeout: time.Minute})
	check(t, prompt.Flush(ctx))
	next := db.stallOnce(t, false)
	check(t, prompt.Add(ctx, "a", 1))
	flushed := flushInBackground(t, prompt.Flush)
	await(t, "the next batch", next.reached)

	stalled.release()
	check(t, late.Add(ctx, "b", 1))
	testserver.Eventually(t, "the late flusher to move on", func() bool { return db.row("b").n == 1 })
	wantGet(t, prompt, "a", int64(6))
	next.release()
	if flushed(); db.row("a").n != 6 {
		t.Fatalf("rows %v", db.all())
	}
}

func TestAFullJournalRefusesNewKeysUntilItDrains(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		carts := db.cache(t, client, cacheOptions{Interval: never, MaxPending: 2})
		sink := db.stallOnce(t, false)
		check(t, errors.Join(carts.Put(ctx, "a", "1"), carts.Put(ctx, "b", "1")))
		err := carts.Put(ctx, "c", "1")
		wantError(t, err, writebehind.ErrFull)
		wantError(t, err, larder.ErrLimit)
		wantError(t, second(carts.Get(ctx, "c")), larder.ErrNotFound)

		await(t, "the refusal to start a flush", sink.reached)
		wantError(t, carts.Delete(ctx, "c"), writebehind.ErrFull)
		check(t, carts.Put(ctx, "a", "2"))
		sink.release()
		testserver.Eventually(t, "room", func() bool { return carts.Put(ctx, "c", "1") == nil })
	})
}

func TestFlushEndsThoughWritesKeepComing(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: time.Millisecond})
		db.intercept(func(_ []string, commit func()) error {
			commit()
			return views.Add(ctx, "a", 1)
		})
		check(t, errors.Join(views.Add(ctx, "a", 5), views.Flush(ctx)))
		if db.row("a").n < 5 {
			t.Fatalf("rows %v", db.all())
		}
	})
}

func TestWhatCloseCouldNotFlushIsLeftForAnotherInstance(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	closing, giveUp := context.WithCancel(ctx)
	var ended atomic.Bool
	views, err := writebehind.NewCounter(open(t, server.URL()), "views", db.loadTotal, func(ctx context.Context, _ []delta) error {
		giveUp()
		<-ctx.Done()
		ended.Store(true)
		return ctx.Err()
	}, counterOptions{Interval: never, SinkTimeout: time.Hour})
	check(t, errors.Join(err, views.Add(ctx, "a", 5)))
	wantError(t, views.Close(closing), context.Canceled)

	check(t, db.counter(t, open(t, server.URL()), counterOptions{Interval: 10 * time.Millisecond}).Flush(ctx))
	if db.row("a").n != 5 || !ended.Load() {
		t.Fatalf("rows %v; the first sink has ended: %v", db.all(), ended.Load())
	}
}

func TestClosingTheClientFirstFlushesOrIsReported(t *testing.T) {
	onEachJournal(t, func(t *testing.T, client *larder.Client) {
		db, ctx := newTable(), patient(t)
		views := db.counter(t, client, counterOptions{Interval: never})
		check(t, errors.Join(views.Add(ctx, "a", 1), client.Close(ctx)))
		wantError(t, views.Add(ctx, "a", 1), larder.ErrClosed)
		if err := views.Close(ctx); db.row("a").n == 1 {
			check(t, err)
		} else {
			wantError(t, err, larder.ErrClosed)
		}
	})
}

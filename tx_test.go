package larder_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

type uncommitted struct{}

// loadInTx reads what the context's transaction has written, if it has one.
func (s *source) loadInTx(ctx context.Context, key string) (int, error) {
	if value, ok := ctx.Value(uncommitted{}).(int); ok {
		return value, nil
	}
	return s.load(ctx, key)
}

func TestAReadInATransactionSeesItsRowsAndSharesNothing(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"warm": 1, "cold": 1})
	a := newCache(t, open(t, server.URL(), calm), "item", db.loadInTx, options{})
	b := newCache(t, open(t, server.URL(), calm), "item", db.loadInTx, options{})
	wantGet(t, a, "warm", 1)

	ctx, tx := larder.BeginTx(context.WithValue(t.Context(), uncommitted{}, 2))
	for _, key := range []string{"warm", "cold"} {
		wantEqual(t, key, receive(t, goGet(ctx, a, key)), outcome[int]{value: 2})
	}
	many, err := a.GetMany(ctx, []string{"warm", "cold"})
	must(t, err)
	wantEqual(t, "GetMany", many["warm"]+many["cold"], 4)
	wantIs(t, errorOf(a.Peek(ctx, "warm")), larder.ErrNotCached)
	must(t, tx.End(ctx, larder.RolledBack))

	wantFrom(t, a, "warm", 1, larder.FromLocal)
	wantFrom(t, b, "cold", 1, larder.FromLoader)
}

func TestAReadInATransactionJoinsNoLoadAndStartsNoRefresh(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		db := newSource(map[string]int{"k": 1})
		cache := newCache(t, client, "item", db.loadInTx, options{TTL: time.Second, Stale: time.Hour})
		stall := db.stallNext(t)
		outside := goGet(t.Context(), cache, "k")
		<-stall.reached
		ctx, _ := larder.BeginTx(context.WithValue(t.Context(), uncommitted{}, 2))
		wantEqual(t, "beside a load", (<-goGet(ctx, cache, "k")).value, 2)
		stall.release()
		wantEqual(t, "outside", (<-outside).value, 1)

		pass(time.Minute)
		wantEqual(t, "of a stale entry", (<-goGet(ctx, cache, "k")).value, 2)
		pass(time.Second)
		wantEqual(t, "loads", cache.Stats().Loads, 3)
		wantGet(t, cache, "k", 1)
	})
}

func TestInvalidateAndWriteWaitForTheEndOfTheTransaction(t *testing.T) {
	for result, want := range map[larder.Outcome]larder.Source{
		larder.Committed: larder.FromLoader, larder.Unknown: larder.FromLoader, larder.RolledBack: larder.FromLocal,
	} {
		inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
			cache := newSource(map[string]int{"a": 1, "b": 1}).cache(t, client, options{})
			wantGet(t, cache, "a", 1)
			wantGet(t, cache, "b", 1)
			ctx, tx := larder.BeginTx(t.Context())
			must(t, cache.Invalidate(ctx, "a"))
			must(t, errorOf(cache.Write(ctx, "b", func(context.Context) (int, error) { return 2, nil })))
			wantError(t, client.Invalidate(ctx, larder.Tag("")), "no name")
			wantFrom(t, cache, "a", 1, larder.FromLocal)
			wantFrom(t, cache, "b", 1, larder.FromLocal)

			must(t, tx.End(ctx, result))
			wantFrom(t, cache, "a", 1, want)
			wantFrom(t, cache, "b", 1, want)
			must(t, cache.Invalidate(ctx, "a")) // the scope is over
			wantFrom(t, cache, "a", 1, larder.FromLoader)
		})
	}
}

func TestScopesNest(t *testing.T) {
	for _, outer := range []larder.Outcome{larder.Committed, larder.RolledBack} {
		inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
			cache := newSource(map[string]int{"kept": 1, "undone": 1}).cache(t, client, options{})
			ctx, tx := larder.BeginTx(t.Context())
			for key, result := range map[string]larder.Outcome{"kept": larder.Committed, "undone": larder.RolledBack} {
				wantGet(t, cache, key, 1)
				inner, savepoint := larder.BeginTx(ctx)
				must(t, cache.Invalidate(inner, key))
				must(t, savepoint.End(inner, result))
				wantFrom(t, cache, key, 1, larder.FromLocal)
			}
			must(t, tx.End(ctx, outer))
			wantFrom(t, cache, "kept", 1, larder.FromLoader)
			wantFrom(t, cache, "undone", 1, larder.FromLocal)
		})
	}
}

type visitor struct{}

func TestAPrivateResultReachesOnlyItsOwnCaller(t *testing.T) {
	for _, nested := range []bool{false, true} {
		inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
			cache := newCache(t, client, "cookie", func(ctx context.Context, _ string) (int, error) {
				larder.Private(ctx)
				time.Sleep(time.Second)
				return ctx.Value(visitor{}).(int), nil
			}, options{})
			if nested {
				cache = newCache(t, client, "page", cache.Get, options{})
			}
			var reads []<-chan outcome[int]
			began := time.Now()
			for i := range 5 {
				reads = append(reads, goGet(context.WithValue(t.Context(), visitor{}, i), cache, "k"))
				synctest.Wait()
			}
			for i, read := range reads {
				wantEqual(t, "a visitor's cookie", <-read, outcome[int]{value: i})
			}
			if took := time.Since(began); took > 3*time.Second {
				t.Errorf("the visitors queued for %v", took)
			}
			wantIs(t, errorOf(cache.Peek(t.Context(), "k")), larder.ErrNotCached)
		})
	}
}

package larder_test

import (
	"context"
	"errors"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/larder-cache/larder"
)

// A reusedBuffer is how a server such as Fiber makes a request's strings.
type reusedBuffer [3]byte

func (b *reusedBuffer) hold(text string) string {
	copy(b[:], text)
	return unsafe.String(&b[0], len(b))
}

func echo(_ context.Context, key string) (string, error) {
	time.Sleep(time.Second)
	return strings.Clone(key), nil
}

func TestAKeyInAReusedBufferStaysItself(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "user", echo, larder.Options[string, string]{TTL: time.Minute, Jitter: -1, Stale: time.Hour})
		var buffer reusedBuffer
		wantGet(t, cache, buffer.hold("ann"), "ann")
		buffer.hold("bob")
		wantFrom(t, cache, "ann", "ann", larder.FromLocal)

		pass(2 * time.Minute)
		wantGet(t, cache, buffer.hold("ann"), "ann") // starts a refresh
		synctest.Wait()
		buffer.hold("bob")
		pass(2 * time.Second)
		wantFrom(t, cache, "ann", "ann", larder.FromLocal)
	})
}

func TestTheStringsOfAStructKeyAreCopiedForALoadThatOutlivesItsCaller(t *testing.T) {
	type key struct {
		Tenant int
		User   struct{ name string }
	}
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "user", func(ctx context.Context, k key) (string, error) { return echo(ctx, k.User.name) }, larder.Options[key, string]{})
		var buffer reusedBuffer
		var ann key
		ann.User.name = buffer.hold("ann")
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantIs(t, errorOf(cache.GetMany(brief, []key{ann})), context.DeadlineExceeded)
		buffer.hold("bob")
		pass(2 * time.Second)
		ann.User.name = "ann"
		wantFrom(t, cache, ann, "ann", larder.FromLocal)
	})
}

func TestAParsedRefKeepsNoTextOfItsCaller(t *testing.T) {
	var buffer reusedBuffer
	ref, err := larder.ParseRef(buffer.hold("a:1"))
	must(t, err)
	buffer.hold("b:2")
	wantEqual(t, "the Ref", ref.String(), "a:1")
}

func TestTheLoaderOfAGetWithCountsOnlyWhileItsCallerWaits(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		cache := newCache(t, client, "user", nil, larder.Options[string, string]{TTL: time.Minute, Jitter: -1})
		get := func(ctx context.Context, name string) (string, error) {
			return cache.GetWith(ctx, name, func(ctx context.Context) (string, error) { return echo(ctx, name) })
		}
		wantAnn := func() {
			t.Helper()
			got, err := get(t.Context(), "ann")
			wantEqual(t, "ann's value", outcome[string]{got, err}, outcome[string]{value: "ann"})
		}
		var buffer reusedBuffer
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantIs(t, errorOf(get(brief, buffer.hold("ann"))), context.DeadlineExceeded)
		buffer.hold("bob")
		wantAnn() // joins the load that was left behind

		pass(59 * time.Second) // when a Get would start a refresh
		must(t, errorOf(get(t.Context(), buffer.hold("ann"))))
		synctest.Wait()
		buffer.hold("bob")
		pass(2 * time.Second)
		wantAnn()
		wantFrom(t, cache, "ann", "ann", larder.FromLocal)
	})
}

func TestAWrittenValueKeepsNoTextOfItsCaller(t *testing.T) {
	for _, tier := range []larder.Tier{larder.Both, larder.LocalOnly} {
		inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
			cache := newCache(t, client, "user", echo, larder.Options[string, string]{Tier: tier})
			var buffer reusedBuffer
			wantGet(t, cache, "ann", "ann")
			must(t, errorOf(cache.Write(t.Context(), "ann", func(context.Context) (string, error) { return buffer.hold("ann"), nil })))
			buffer.hold("bob")
			wantGet(t, cache, "ann", "ann")
		})
	}
}

func TestALoaderDependsOnWhatItReadsWithAnyContext(t *testing.T) {
	type read = func(context.Context) (int, error)
	for name, with := range map[string]func(own context.Context, inner read) (int, error){
		"a new context": func(_ context.Context, inner read) (int, error) { return inner(context.Background()) },
		"on another goroutine": func(_ context.Context, inner read) (n int, err error) {
			var group sync.WaitGroup
			group.Go(func() { n, err = inner(context.Background()) })
			group.Wait()
			return n, err
		},
		"under a profiler's labels": func(own context.Context, inner read) (n int, err error) {
			pprof.Do(own, pprof.Labels("span", "1"), func(context.Context) { n, err = inner(context.Background()) })
			return n, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			client, db := open(t, "", calm), newSource(map[string]int{"k": 1})
			inner := db.cache(t, client, options{})
			outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
				return with(ctx, func(ctx context.Context) (int, error) { return inner.Get(ctx, key) })
			}, options{})
			wantGet(t, inner, "k", 1)
			wantGet(t, inner, "k", 1) // from now on it is the quickest kind of hit
			wantGet(t, outer, "k", 1)
			wantFrom(t, outer, "k", 1, larder.FromLocal)
			db.set("k", 2)
			must(t, inner.Invalidate(t.Context(), "k"))
			wantGet(t, outer, "k", 2)
		})
	}
}

func TestAClosureThatUsesTheOuterLoadersContextGivesItsOwnEntryTheDependency(t *testing.T) {
	client, db := open(t, "", calm), newSource(map[string]int{"k": 1})
	rows, middle := db.cache(t, client, options{}), newCache(t, client, "middle", nil, options{})
	outer := newCache(t, client, "outer", func(ctx context.Context, key string) (int, error) {
		return middle.GetWith(ctx, key, func(context.Context) (int, error) { return rows.Get(ctx, key) })
	}, options{})
	wantGet(t, outer, "k", 1)
	db.set("k", 2)
	must(t, rows.Invalidate(t.Context(), "k"))
	wantGet(t, outer, "k", 2)
}

func TestAReadThatALoaderMerelyStartsIsNoCycle(t *testing.T) {
	inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
		var cache *larder.Cache[string, int]
		var started <-chan outcome[int]
		cache = newCache(t, client, "item", func(_ context.Context, key string) (int, error) {
			started = goGet(context.Background(), cache, key)
			time.Sleep(time.Millisecond)
			return 1, nil
		}, options{})
		wantGet(t, cache, "k", 1)
		wantEqual(t, "the other read", receive(t, started), outcome[int]{value: 1})
	})
}

func TestWhatIsBuiltFromAnotherClientsCacheIsStoredOnlyForAnAskedTTL(t *testing.T) {
	book, db, cfg := new(logBook), newSource(map[string]int{"k": 1, "asks": 1}), calm
	cfg.Logger = book.logger()
	inner := db.cache(t, open(t, "", calm), options{})
	outer := newCache(t, open(t, "", cfg), "outer", func(ctx context.Context, key string) (int, error) {
		if key == "asks" {
			larder.SetTTL(ctx, time.Hour)
		}
		return inner.Get(ctx, key)
	}, options{})
	wantGet(t, outer, "k", 1)
	db.set("k", 2)
	must(t, inner.Invalidate(t.Context(), "k"))
	wantGet(t, outer, "k", 2)
	wantEqual(t, "reports", book.count("another Client"), 1)

	wantGet(t, outer, "asks", 1)
	wantFrom(t, outer, "asks", 1, larder.FromLocal)
}

func TestAnErrorReachesOnlyReadsForWhichItIsRecentEnough(t *testing.T) {
	errNoRows := errors.New("no rows")
	for name, inserted := range map[string]bool{"after an insert": true, "with no change": false} {
		t.Run(name, func(t *testing.T) {
			inProcess(t, larder.Config{}, func(t *testing.T, client *larder.Client) {
				db := newSource(map[string]int{"k": 1})
				cache := newCache(t, client, "item", func(ctx context.Context, key string) (int, error) {
					larder.DependsOn(ctx, larder.Tag("rows"))
					return db.load(ctx, key)
				}, options{})
				db.failWith(errNoRows)
				stall := db.stallNext(t)
				first := goGet(t.Context(), cache, "k")
				pass(time.Millisecond)
				want := outcome[int]{err: errNoRows}
				db.failWith(nil)
				if inserted {
					must(t, client.Invalidate(t.Context(), larder.Tag("rows")))
					want = outcome[int]{value: 1}
				}
				second := goGet(t.Context(), cache, "k")
				pass(time.Millisecond)
				stall.release()
				wantIs(t, receive(t, first).err, errNoRows)
				wantEqual(t, "the read that joined", receive(t, second), want)
			})
		})
	}
}

func TestCloseWaitsForTheCallsOfApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []string
		client := open(t, "", larder.Config{Hooks: []larder.Hooks{{Applied: func(ctx context.Context, event larder.AppliedEvent) {
			time.Sleep(time.Second)
			for _, ref := range event.Refs {
				if ctx.Err() == nil {
					heard = append(heard, ref.String())
				}
			}
		}}}})
		for _, tag := range []string{"first", "waiting"} {
			must(t, client.Invalidate(t.Context(), larder.Tag(tag)))
			synctest.Wait()
		}
		must(t, client.Close(t.Context()))
		wantEqual(t, "what the hook heard", strings.Join(heard, " "), "#first #waiting")
	})
}

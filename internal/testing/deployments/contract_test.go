package deployments

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/lock"
	"github.com/larder-cache/larder/writebehind"
)

// A deployment is a way to reach some servers.
type deployment struct {
	connect   connector
	primaries []*testserver.Redis
}

// A clause is one thing that must hold on every deployment. It gets an empty
// Redis and two instances.
type clause struct {
	name string
	test func(t *testing.T, d deployment, a, b *instance)
}

func (d deployment) flush(t *testing.T) {
	for _, primary := range d.primaries {
		do(t, primary, "flushall")
	}
}

// keeps runs clauses, none of which may meet with an error from Redis.
func (d deployment) keeps(t *testing.T, clauses ...clause) {
	for _, c := range clauses {
		t.Run(c.name, func(t *testing.T) {
			d.flush(t)
			src := newSource()
			a, b := src.start(t, d.connect, calm), src.start(t, d.connect, calm)
			c.test(t, d, a, b)
			wantEqual(t, "errors from Redis", a.client.Stats().RedisErrors+b.client.Stats().RedisErrors, 0)
		})
	}
}

var wholeContract = slices.Concat(cacheContract, []clause{lockClause, writeBehindClause})

var cacheContract = []clause{
	{"one load serves every instance", func(t *testing.T, _ deployment, a, b *instance) {
		a.src.set("k", 1)
		var readers sync.WaitGroup
		for i := range 20 {
			readers.Go(func() {
				if got, err := []*instance{a, b}[i%2].items.Get(t.Context(), "k"); got != 1 || err != nil {
					t.Errorf("got %d, %v", got, err)
				}
			})
		}
		readers.Wait()
		wantEqual(t, "loads", a.src.loadCount(), 1)
		b.want("k", 1, larder.FromLocal)
	}},

	{"a key, a tag and a Clear reach another instance unasked", func(t *testing.T, _ deployment, a, b *instance) {
		clearAll, err := larder.ParseRef("*tagged")
		must(t, err)
		for i, ref := range []larder.Ref{a.tagged.Ref("k"), larder.Tag("all"), clearAll} {
			wantIn(t, a.tagged, "k", i)
			wantIn(t, b.tagged, "k", i)
			a.src.set("k", i+1)
			must(t, a.client.Invalidate(t.Context(), ref))
			wantIn(t, a.tagged, "k", i+1)
			testserver.Eventually(t, ref.String()+" to arrive", func() bool {
				got, err := b.tagged.Get(t.Context(), "k")
				return err == nil && got == i+1
			})
		}
	}},

	{"a load that an invalidation overtook is not stored", func(t *testing.T, _ deployment, a, b *instance) {
		a.src.duringNextLoad(func() {
			a.src.set("k", 1)
			if err := b.items.Invalidate(t.Context(), "k"); err != nil {
				t.Error(err)
			}
		})
		a.want("k", 0, larder.FromLoader)
		b.want("k", 1, larder.FromLoader)
		a.recover()
		a.want("k", 1, larder.FromRedis)
	}},

	{"a written value needs no load", func(t *testing.T, _ deployment, a, b *instance) {
		b.want("k", 0)
		_, err := a.items.Write(t.Context(), "k", func(context.Context) (int, error) { return 1, nil })
		must(t, err)
		b.recover()
		a.want("k", 1, larder.FromRedis)
		b.want("k", 1, larder.FromRedis)
	}},

	{"a row that is not found leaves no lease", func(t *testing.T, _ deployment, a, b *instance) {
		a.src.set("k", -1)
		if _, err := a.items.Get(t.Context(), "k"); !errors.Is(err, larder.ErrNotFound) {
			t.Fatalf("got %v, want ErrNotFound", err)
		}
		a.src.set("k", 1)
		b.want("k", 1, larder.FromLoader)
		a.want("k", 1, larder.FromRedis)
	}},

	{"batches span slots", func(t *testing.T, _ deployment, a, b *instance) {
		keys := append(numbered(46), "", "{x}", "{x}y", "a b\xff*")
		for round := range 2 {
			for _, in := range []*instance{a, b} {
				in.recover()
				values, err := in.items.GetMany(t.Context(), keys)
				must(t, err)
				wantEqual(t, "values", len(values), len(keys))
				for key, value := range values {
					wantEqual(t, key, value, round)
				}
			}
			wantEqual(t, "loads", a.src.loadCount(), (round+1)*len(keys))
			for _, key := range keys {
				a.src.set(key, round+1)
			}
			must(t, a.items.Invalidate(t.Context(), keys...))
		}
	}},

	{"FLUSHALL ends local entries", func(t *testing.T, d deployment, a, b *instance) {
		b.want("k", 0)
		d.flush(t)
		a.change("k", 1)
		b.recover()
		b.want("k", 1, larder.FromLoader)
		a.want("k", 1, larder.FromRedis)
	}},

	{"a new instance joins after the log was trimmed", func(t *testing.T, d deployment, a, _ *instance) {
		a.want("kept", 0)
		wantIn(t, a.tagged, "k", 0)
		a.src.set("k", 1)
		must(t, a.client.Invalidate(t.Context(), larder.Tag("all")))
		a.outgrowLog()
		late := a.src.start(t, d.connect, calm)
		late.want("kept", 0, larder.FromRedis)
		wantIn(t, late.tagged, "k", 1, larder.FromLoader)
	}},
}

// outgrowLog invalidates until the log has lost all that it holds now.
func (in *instance) outgrowLog() {
	filler := slices.Repeat([]larder.Ref{larder.Tag(strings.Repeat("x", 4000))}, 1400)
	must(in.t, in.client.Invalidate(in.t.Context(), filler...))
}

var lockClause = clause{"a lock has one holder", func(t *testing.T, _ deployment, a, b *instance) {
	first, err := lock.New(a.client, lock.Config{})
	must(t, err)
	second, err := lock.New(b.client, lock.Config{})
	must(t, err)
	held, err := first.TryLock(t.Context(), "job")
	must(t, err)
	if _, err := second.TryLock(t.Context(), "job"); !errors.Is(err, lock.ErrHeld) {
		t.Errorf("got %v, want ErrHeld", err)
	}
	must(t, held.Unlock(t.Context()))
	next, err := second.TryLock(t.Context(), "job")
	must(t, err)
	must(t, next.Unlock(t.Context()))
	wantEqual(t, "the fence rises", next.Fence() > held.Fence(), true)
}}

var writeBehindClause = clause{"a write behind is read at once and flushed by any instance", func(t *testing.T, _ deployment, a, b *instance) {
	sink := func(_ context.Context, writes []writebehind.Write[string, int]) error {
		for _, w := range writes {
			if w.Key == "bad" {
				return writebehind.ErrRejected
			}
			a.src.set(w.Key, w.Value)
		}
		return nil
	}
	open := func(in *instance) *writebehind.Cache[string, int] {
		carts, err := writebehind.New(in.client, "cart", in.src.load, sink, writebehind.Options[string, int]{Interval: time.Hour})
		must(t, err)
		t.Cleanup(func() { must(t, carts.Close(context.Background())) })
		return carts
	}
	first, second := open(a), open(b)
	must(t, first.Put(t.Context(), "k", 7))
	must(t, first.Put(t.Context(), "bad", 1))
	b.recover()
	got, err := second.Get(t.Context(), "k")
	must(t, err)
	wantEqual(t, "the unflushed value", got, 7)

	must(t, second.Flush(t.Context()))
	a.want("k", 7, larder.FromLoader)
	backlogs, err := writebehind.ReadBacklogs(t.Context(), a.client)
	must(t, err)
	wantEqual(t, "journals", len(backlogs), 1)
	wantEqual(t, "dead letters", backlogs[0].DeadLetters, 1)
}}

package larder_test

import (
	"context"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	origin "github.com/larder-cache/larder/internal/coherence/source"
	"github.com/larder-cache/larder/internal/read/scope"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A tracking is a process whose cache rests on a source that the test drives.
type tracking struct {
	*origin.Source
	client *larder.Client
	cache  *larder.Cache[string, int]
}

func track(t *testing.T, client *larder.Client, db *source) tracking {
	return trackWith(t, client, db, options{TTL: 24 * time.Hour, OutliveRedis: true})
}

func trackWith(t *testing.T, client *larder.Client, db *source, opts options) tracking {
	src, err := larder.NodeOf(client).Sources.Track(origin.Tracking{Name: "db", CommitLag: time.Hour})
	must(t, err)
	p := tracking{src, client, newCache(t, client, "item", func(ctx context.Context, key string) (int, error) {
		scope.From(ctx).RestOn(src)
		scope.From(ctx).Depend(src.Ref("rows", key))
		return db.load(ctx, key)
	}, opts)}
	src.StartListening()
	p.advance(t)
	p.heard()
	return p
}

// advance moves the log's watermark past the present.
func (p tracking) advance(t *testing.T) {
	began := larder.NodeOf(p.client).State.Clock.Now()
	testserver.Eventually(t, "the watermark", func() bool {
		now, err := p.Now(t.Context())
		must(t, err)
		must(t, p.SetWatermark(t.Context(), now))
		return p.SyncLog(t.Context()) == nil && p.Logged() > began
	})
}

func (p tracking) heard() { p.Lease(larder.NodeOf(p.client).State.Clock.Now(), time.Hour) }

func TestAnEntryStoredWithoutTheTrackerIsNotTrusted(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	wantGet(t, db.cache(t, open(t, server.URL(), calm), options{}), "k", 1)
	wantFrom(t, track(t, open(t, server.URL(), calm), db).cache, "k", 1, larder.FromLoader)
	wantFrom(t, track(t, open(t, server.URL(), calm), db).cache, "k", 1, larder.FromRedis)
}

func TestAChangeHeardAheadOfTheLogEndsAnEntryOnce(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	lagging, _ := openLagging(t, server, calm)
	leader, p := track(t, open(t, server.URL(), calm), db), track(t, lagging, db)
	wantGet(t, p.cache, "k", 1)
	db.set("k", 2)
	refs := []string{leader.Ref("rows", "k")}
	at, err := leader.Publish(t.Context(), refs)
	must(t, err)
	p.Hear(refs, at)
	wantFrom(t, p.cache, "k", 2, larder.FromLoader)
	must(t, p.client.Sync(t.Context()))
	wantFrom(t, p.cache, "k", 2, larder.FromLocal)
}

func TestWhatIsBuiltFromAnEntryThatOutlivedItsEpochStaysOutOfRedis(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	p := track(t, open(t, server.URL(), calm), db)
	wantGet(t, p.cache, "k", 1)
	db.set("k", 2) // its record goes with the flush, and its notification is late
	must(t, server.Client().FlushAll(t.Context()).Err())
	must(t, p.client.Sync(t.Context()))
	p.advance(t)
	wantFrom(t, p.cache, "k", 1, larder.FromLocal)
	wantGet(t, newCache(t, p.client, "outer", p.cache.Get, options{}), "k", 1)

	other := track(t, open(t, server.URL(), calm), db)
	wantGet(t, newCache(t, other.client, "outer", other.cache.Get, options{}), "k", 2)
}

func TestAnInvalidationThatRedisLostStillEndsATrackedEntry(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	lagging, _ := openLagging(t, server, calm)
	deaf, other := trackWith(t, lagging, db, options{}), trackWith(t, open(t, server.URL(), calm), db, options{})
	wantGet(t, deaf.cache, "k", 1)
	wantFrom(t, deaf.cache, "k", 1, larder.FromLocal)
	db.set("k", 2)
	must(t, other.cache.Invalidate(t.Context(), "k"))
	must(t, server.Client().FlushAll(t.Context()).Err())
	must(t, deaf.client.Sync(t.Context()))
	wantGet(t, deaf.cache, "k", 2)
}

func TestStatsSayWhatKeepsACachesEntriesRight(t *testing.T) {
	client, db := open(t, "", calm), newSource(map[string]int{"k": 1})
	for want, cache := range map[larder.KeptRightBy]*larder.Cache[string, int]{
		{Tracking: 1}:   track(t, client, db).cache,
		{Outbox: 1}:     newCache(t, client, "relayed", db.load, options{CommitLag: time.Hour}),
		{Invalidate: 1}: newCache(t, client, "unattached", db.load, options{}),
	} {
		wantGet(t, cache, "k", 1)
		wantEqual(t, "KeptRightBy", cache.Stats().KeptRightBy, want)
	}
}

func TestWithoutALeaseNoTrackedEntryIsServedHoweverNew(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"k": 1})
	p := track(t, open(t, server.URL(), calm), db)
	wantGet(t, p.cache, "k", 1)
	wantFrom(t, p.cache, "k", 1, larder.FromLocal)
	p.StartListening()
	p.advance(t)
	for n := range 3 { // no writer waits for this process, so neither tier may answer
		db.set("k", n)
		wantFrom(t, p.cache, "k", n, larder.FromLoader)
	}
}

func TestPrivateCrossesClients(t *testing.T) {
	inner := newCache(t, open(t, "", calm), "cookie", func(ctx context.Context, _ string) (int, error) {
		larder.Private(ctx)
		return 1, nil
	}, options{})
	outer := newCache(t, open(t, "", calm), "page", inner.Get, options{})
	wantGet(t, outer, "k", 1)
	wantFrom(t, outer, "k", 1, larder.FromLoader)
}

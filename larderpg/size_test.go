package larderpg_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// withRedis returns another process of the shop, which keeps its entries in Redis too.
func (s *shop) withRedis(redis *testserver.Redis) *shop {
	p := &shop{tb: s.tb, url: s.url, other: s.other}
	var err error
	p.client, err = larder.Open(redis.URL(), larder.Config{Namespace: "shared", Timeout: time.Minute, MaxLag: time.Minute})
	noError(s.tb, err)
	s.tb.Cleanup(func() { p.client.Close(context.Background()) })
	p.tracker, err = larderpg.Open(s.tb.Context(), p.client, s.url, larderpg.Config{CommitLag: time.Minute})
	noError(s.tb, err)
	s.tb.Cleanup(func() { p.tracker.Close(context.Background()) })
	noError(s.tb, p.tracker.Sync(s.tb.Context()))
	p.pool = p.attach(s.url, func(*pgx.ConnConfig) {})
	p.cache, err = larder.New[string, string](p.client, "page", nil, larder.Options[string, string]{TTL: time.Hour})
	noError(s.tb, err)
	return p
}

func TestDependenciesTakeLittleRoomInRedis(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	redis := testserver.StartRedis(t)
	s := newShop(t, `CREATE TABLE events (id int, n int) PARTITION BY HASH (id);
		DO $$ BEGIN FOR i IN 0..63 LOOP
			EXECUTE format('CREATE TABLE events_%s PARTITION OF events FOR VALUES WITH (MODULUS 64, REMAINDER %1$s)', i);
		END LOOP; END $$`).withRedis(redis)
	used := func() (bytes int64) {
		addon.Of(s.client).Simulator().FlushWitnesses(t.Context())
		for _, pattern := range []string{"shared:page:*", "shared:{shared}:w:*"} {
			for _, key := range redis.Client().Keys(t.Context(), pattern).Val() {
				bytes += redis.Client().MemoryUsage(t.Context(), key).Val()
			}
		}
		return bytes
	}
	ids := make([]int, 900)
	for i := range ids {
		ids[i] = i
	}
	for _, c := range []struct {
		key              string
		load             loader
		limit            int64
		harmless, ending string
	}{
		{"row", selecting(s.pool, "SELECT n FROM events WHERE id = $1", 1), 2000, "INSERT INTO events VALUES (2)", "INSERT INTO events VALUES (1)"},
		{"ids", selecting(s.pool, "SELECT count(*) FROM brands WHERE id = ANY($1)", ids), 24000, "INSERT INTO brands VALUES (900)", "INSERT INTO brands VALUES (899)"},
	} {
		before := used()
		s.expect(c.key, c.load, []string{c.harmless}, []string{c.ending})
		var took int64
		testserver.Eventually(t, "the entry to be in Redis", func() bool {
			took = used() - before
			return took > 0
		})
		if t.Logf("%s takes %d bytes", c.key, took); took > c.limit {
			t.Errorf("the limit is %d", c.limit)
		}
	}
}

package larder_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func encryptionKey(id string) larder.EncryptionKey {
	return larder.EncryptionKey{ID: id, Secret: bytes.Repeat([]byte(id[:1]), 32)}
}

func encrypting(ids ...string) larder.Config {
	cfg := calm
	for _, id := range ids {
		cfg.EncryptionKeys = append(cfg.EncryptionKeys, encryptionKey(id))
	}
	return cfg
}

// everythingIn returns all the keys and data that Larder has put in Redis.
func everythingIn(t *testing.T, server *testserver.Redis) string {
	t.Helper()
	rdb := server.Client()
	all := fmt.Sprint(rdb.XRange(t.Context(), logKey, "-", "+").Val())
	for _, key := range rdb.Keys(t.Context(), "*").Val() {
		all += fmt.Sprint(key, rdb.HGetAll(t.Context(), key).Val())
	}
	return all
}

func TestWithBothSecretsNoPersonalDataIsReadableInRedis(t *testing.T) {
	type key struct {
		Email string
		Role  string `larder:"variant"`
	}
	secret := encrypting("a")
	secret.IDSecret = []byte("sixteen bytes ok")
	for _, cfg := range []larder.Config{calm, secret} {
		server := testserver.StartRedis(t)
		build := func(client *larder.Client) *larder.Cache[key, string] {
			return newCache(t, client, "user", func(context.Context, key) (string, error) { return "Lovelace", nil },
				larder.Options[key, string]{Tags: func(key, string) []string { return []string{"clinic:7"} }})
		}
		writer, reader, ada := open(t, server.URL(), cfg), open(t, server.URL(), cfg), key{"ada@example.com", "patient"}
		a, b := build(writer), build(reader)
		for _, ref := range []larder.Ref{a.Ref(ada), larder.Tag("clinic:7")} {
			wantFrom(t, a, ada, "Lovelace", larder.FromLoader)
			wantFrom(t, b, ada, "Lovelace", larder.FromRedis)
			must(t, writer.Invalidate(t.Context(), ref))
			must(t, reader.Sync(t.Context()))
		}
		for _, text := range []string{"ada@example.com", "patient", "clinic", "Lovelace"} {
			wantEqual(t, text+" is readable", strings.Contains(everythingIn(t, server), text), cfg.IDSecret == nil)
		}
	}
	wantEqual(t, "a printed key", fmt.Sprintf("%+v", secret.EncryptionKeys), "[a]")
	wantEqual(t, "a printed Config has the IDSecret", strings.Contains(fmt.Sprintf("%+v", secret), fmt.Sprintf("%d", secret.IDSecret)), false)
}

func TestARelayThatLacksTheIDSecretInvalidatesWithoutShowingRedisTheID(t *testing.T) {
	const ada = "ada@example.com"
	server, db, book, cfg := testserver.StartRedis(t), newSource(map[string]int{ada: 1}), new(logBook), calm
	cfg.IDSecret = []byte("sixteen bytes ok")
	app := open(t, server.URL(), cfg)
	cache := db.cache(t, app, options{})
	must(t, app.Sync(t.Context()))
	wantGet(t, cache, ada, 1)

	db.set(ada, 2)
	must(t, open(t, server.URL(), larder.Config{Logger: book.logger()}).Invalidate(t.Context(), cache.Ref(ada)))
	must(t, app.Sync(t.Context()))
	wantGet(t, cache, ada, 2)
	wantEqual(t, "the id is readable", strings.Contains(everythingIn(t, server), ada), false)
	wantEqual(t, "warnings", book.count("this process has none"), 1)
}

func TestKeysRotateWithoutAFlush(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"old": 1, "new": 2})
	with := func(ids ...string) *larder.Cache[string, int] {
		return db.cache(t, open(t, server.URL(), encrypting(ids...)), options{})
	}
	wantFrom(t, with("a"), "old", 1, larder.FromLoader)
	wantFrom(t, with("b", "a"), "old", 1, larder.FromRedis)
	wantFrom(t, with("b", "a"), "new", 2, larder.FromLoader)
	wantFrom(t, with("a", "b"), "new", 2, larder.FromRedis)
	wantFrom(t, with("b"), "new", 2, larder.FromRedis)
	wantFrom(t, with("b"), "old", 1, larder.FromLoader)
}

func TestACopiedAlteredOrPlainEntryIsACountedMiss(t *testing.T) {
	server, db := testserver.StartRedis(t), newSource(map[string]int{"mine": 1, "theirs": 2, "plain": 3})
	cache := db.cache(t, open(t, server.URL(), encrypting("a")), options{Tier: larder.RedisOnly})
	must(t, errorOf(cache.GetMany(t.Context(), []string{"mine", "theirs"})))
	wantGet(t, db.cache(t, open(t, server.URL(), calm), options{}), "plain", 3)
	field, mine := onlyField(t, server, "larder:item:mine")
	_, theirs := onlyField(t, server, "larder:item:theirs")
	_, plain := onlyField(t, server, "larder:item:plain")
	flipped := func(i int) string { return mine[:i] + string([]byte{mine[i] ^ 1}) + mine[i+1:] }

	for i, forged := range []string{theirs, plain, flipped(len(mine) - 1), flipped(45) /* a deadline */} {
		must(t, server.Client().HSet(t.Context(), "larder:item:mine", field, forged).Err())
		wantFrom(t, cache, "mine", 1, larder.FromLoader)
		wantEqual(t, "Unreadable", cache.Stats().Unreadable, int64(i+1))
	}
}

func TestLargeValuesAreCompressedAndReadUnderAnySetting(t *testing.T) {
	server, page := testserver.StartRedis(t), strings.Repeat("<li>a row</li>", 1000)
	with := func(above int) *larder.Cache[int, string] {
		cfg := calm
		cfg.CompressAbove = above
		return newCache(t, open(t, server.URL(), cfg), "page", func(context.Context, int) (string, error) { return page, nil }, larder.Options[int, string]{})
	}
	for key, above := range []int{0, -1} {
		wantFrom(t, with(above), key, page, larder.FromLoader)
		_, stored := onlyField(t, server, fmt.Sprint("larder:page:", key))
		wantEqual(t, "compressed", len(stored) < len(page)/10, above == 0)
		wantFrom(t, with(-1-above), key, page, larder.FromRedis)
	}
}

func TestAnInvalidationMadeWithAnotherIDSecretClearsEverything(t *testing.T) {
	server, db, book, cfg := testserver.StartRedis(t), newSource(map[string]int{"k": 1}), new(logBook), calm
	cfg.IDSecret, cfg.Logger = []byte("sixteen bytes ok"), book.logger()
	reader := open(t, server.URL(), cfg)
	cache := db.cache(t, reader, options{})
	wantGet(t, cache, "k", 1)
	db.set("k", 2)
	must(t, open(t, server.URL(), calm).Invalidate(t.Context(), cache.Ref("k")))
	must(t, reader.Sync(t.Context()))
	testserver.Eventually(t, "a warning", func() bool { return book.count("another IDSecret") == 1 })

	must(t, server.Client().Del(t.Context(), logKey).Err())
	wantIs(t, errorOf(db.cache(t, open(t, server.URL(), cfg), options{}).Peek(t.Context(), "k")), larder.ErrNotCached)
	wantGet(t, cache, "k", 2)
}

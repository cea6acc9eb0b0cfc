package writebehind_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/writebehind"
)

var writeSamples = flag.Bool("write-samples", false, "write the samples of the current format that testdata lacks")

func withKeys(ids ...string) func(*larder.Config) {
	return func(cfg *larder.Config) {
		for _, id := range ids {
			cfg.EncryptionKeys = append(cfg.EncryptionKeys, larder.EncryptionKey{ID: id, Secret: fmt.Appendf(nil, "%32s", id)})
		}
	}
}

func withSecrets(cfg *larder.Config) {
	withKeys("k1")(cfg)
	cfg.IDSecret = []byte("a secret for the samples")
}

// A sample is all that journals keep in Redis.
type sample struct {
	Hashes     map[string]map[string][]byte
	SortedSets map[string][]redis.Z
	Sets       map[string][]string
}

func takeSample(t *testing.T, rdb *redis.Client) sample {
	ctx := patient(t)
	s := sample{map[string]map[string][]byte{}, map[string][]redis.Z{}, map[string][]string{}}
	for _, key := range rdb.Keys(ctx, "shop:{*}:journal*").Val() {
		if ttl := rdb.TTL(ctx, key).Val(); ttl != -1 {
			t.Errorf("%s has the TTL %v", key, ttl)
		}
		switch rdb.Type(ctx, key).Val() {
		case "hash":
			s.Hashes[key] = map[string][]byte{}
			for field, value := range rdb.HGetAll(ctx, key).Val() {
				s.Hashes[key][field] = []byte(value)
			}
		case "zset":
			s.SortedSets[key] = rdb.ZRangeWithScores(ctx, key, 0, -1).Val()
		default:
			s.Sets[key] = rdb.SMembers(ctx, key).Val()
		}
	}
	return s
}

func (s sample) restore(t *testing.T, rdb *redis.Client) {
	ctx := patient(t)
	for key, fields := range s.Hashes {
		for field, value := range fields {
			check(t, rdb.HSet(ctx, key, field, value).Err())
		}
	}
	for key, members := range s.SortedSets {
		check(t, rdb.ZAdd(ctx, key, members...).Err())
	}
	for key, members := range s.Sets {
		check(t, rdb.SAdd(ctx, key, members).Err())
	}
}

// makeSample leaves a dead amount with one waiting behind it, a dead value, a waiting
// amount, value and deletion.
func makeSample(t *testing.T, adjust func(*larder.Config)) sample {
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	client := open(t, server.URL(), adjust)
	views, carts := db.counter(t, client, counterOptions{Interval: never}), db.cache(t, client, cacheOptions{Interval: never})
	db.intercept(func(keys []string, _ func()) error { return fmt.Errorf("%s: %w", keys[0], writebehind.ErrRejected) })
	check(t, errors.Join(
		views.Add(ctx, "/lamps", 5), views.Flush(ctx), views.Add(ctx, "/lamps", 1), views.Add(ctx, "/desks", 1<<60+1),
		carts.Put(ctx, "ann@example.com", "a lamp"), carts.Flush(ctx),
		carts.Put(ctx, "bob@example.com", strings.Repeat("a desk ", 1000)), carts.Delete(ctx, "eve@example.com"),
	))
	return takeSample(t, server.Client())
}

func TestStoredSamplesStillFlush(t *testing.T) {
	t.Parallel()
	for path, adjust := range map[string]func(*larder.Config){
		"testdata/plain-v1.json": withKeys(), "testdata/encrypted-v1.json": withSecrets,
	} {
		data, err := os.ReadFile(path)
		if err != nil && *writeSamples {
			data, err = json.MarshalIndent(makeSample(t, adjust), "", "  ")
			err = errors.Join(err, os.WriteFile(path, append(data, '\n'), 0o644))
		}
		var stored sample
		check(t, errors.Join(err, json.Unmarshal(data, &stored)))
		server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
		stored.restore(t, server.Client())

		client := open(t, server.URL(), adjust)
		wantBacklog(t, client, "views", 1, 1)
		wantBacklog(t, client, "cart", 2, 1)
		views, carts := db.counter(t, client, counterOptions{Strict: true}), db.cache(t, client, cacheOptions{Strict: true})
		wantGet(t, views, "/lamps", int64(6))
		wantGet(t, carts, "ann@example.com", "a lamp")
		replay(t, client, "views")
		replay(t, client, "cart")
		check(t, errors.Join(views.Close(ctx), carts.Close(ctx)))
		if db.row("/lamps").n != 6 || db.row("/desks").n != 1<<60+1 || db.row("ann@example.com").value != "a lamp" ||
			len(db.row("bob@example.com").value) != 7000 || !db.row("eve@example.com").deleted {
			t.Errorf("%s gave the rows %v", path, db.all())
		}
		if left := takeSample(t, server.Client()); len(left.SortedSets) != 0 || len(left.Hashes[viewsKey]) != 5 || len(left.Hashes[cartKey]) != 5 {
			t.Errorf("the drained journals hold %v", left)
		}
	}
}

func TestWithSecretsRedisHoldsNoKeyValueOrReason(t *testing.T) {
	t.Parallel()
	readable := func(s sample) string { return fmt.Sprintf("%s %v %v", s.Hashes, s.SortedSets, s.Sets) }
	plain, secret := readable(makeSample(t, withKeys())), readable(makeSample(t, withSecrets))
	for _, text := range []string{"example.com", "/lamps", "a lamp", "rejects"} {
		if !strings.Contains(plain, text) || strings.Contains(secret, text) {
			t.Errorf("%q must be readable without secrets, and only then", text)
		}
	}
}

func TestRecordsFromBeforeEncryptionOrRotationStillFlush(t *testing.T) {
	t.Parallel()
	url, db, ctx := testserver.StartRedis(t).URL(), newTable(), patient(t)
	check(t, db.cache(t, open(t, url), cacheOptions{Interval: never}).Put(ctx, "plain", "1"))
	check(t, db.cache(t, open(t, url, withKeys("k1")), cacheOptions{Interval: never}).Put(ctx, "k1", "2"))
	carts := db.cache(t, open(t, url, withKeys("k2", "k1")), cacheOptions{Interval: never, Strict: true})
	wantGet(t, carts, "plain", "1")
	if check(t, carts.Flush(ctx)); db.row("plain").value != "1" || db.row("k1").value != "2" {
		t.Fatalf("rows %v", db.all())
	}
}

func TestARecordThatCannotBeDecryptedIsKept(t *testing.T) {
	t.Parallel()
	url, db, ctx := testserver.StartRedis(t).URL(), newTable(), patient(t)
	db.rows["a"] = row{value: "old"}
	first := open(t, url, withKeys("k1"))
	check(t, errors.Join(db.cache(t, first, cacheOptions{Interval: never}).Put(ctx, "a", "new"), first.Close(ctx)))

	keyless := open(t, url, withKeys("k2"))
	carts := db.cache(t, keyless, cacheOptions{Interval: never, MaxAttempts: 2})
	check(t, errors.Join(carts.Put(ctx, "b", "x"), carts.Close(ctx)))
	wantBacklog(t, keyless, "cart", 0, 1)
	wantGet(t, carts, "a", "old") // which must not be cached

	client := open(t, url, withKeys("k2", "k1"))
	carts = db.cache(t, client, cacheOptions{Interval: never})
	wantGet(t, carts, "a", "new")
	replay(t, client, "cart")
	if check(t, carts.Flush(ctx)); db.row("a").value != "new" || db.row("b").value != "x" {
		t.Fatalf("rows %v", db.all())
	}
}

func TestARecordCopiedToAnotherKeyIsNeitherReadNorFlushed(t *testing.T) {
	t.Parallel()
	server, db, ctx := testserver.StartRedis(t), newTable(), patient(t)
	client, rdb := open(t, server.URL(), withKeys("k1")), server.Client()
	carts := db.cache(t, client, cacheOptions{Interval: never, MaxAttempts: 1, Strict: true})
	check(t, errors.Join(carts.Put(ctx, "ann", "hers"), carts.Put(ctx, "bob", "his"), client.Invalidate(ctx, carts.Ref("bob"))))
	check(t, rdb.HSet(ctx, cartKey, "b:cart:bob", rdb.HGet(ctx, cartKey, "b:cart:ann").Val()).Err())
	if got, err := carts.Get(ctx, "bob"); err == nil {
		t.Errorf("read %q", got)
	}
	check(t, carts.Flush(ctx))
	wantBacklog(t, client, "cart", 0, 1)
}

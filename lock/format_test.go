package lock_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// The samples are of the lock "report:{7}" in the namespace "shop". Releases
// that run side by side exclude each other only while these tests pass.
const sampleName = "report:{7}"

func sample(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "v1", file))
	check(t, err)
	return string(text)
}

func TestVersion1InRedisIsStillReadAndWritten(t *testing.T) {
	server := testserver.StartRedis(t)
	var keys, values []string // of the counter and the lock
	for line := range strings.Lines(sample(t, "redis.tsv")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		check(t, server.Client().Set(t.Context(), key, value, time.Hour).Err())
		keys, values = append(keys, key), append(values, value)
	}
	open := func() *larder.Client { return openClient(t, server.URL(), larder.Config{Namespace: "shop"}) }
	wantHeld(t, newLocker(t, open(), longTTL), sampleName)

	check(t, server.Client().Del(t.Context(), keys[1]).Err())
	take(t, newLocker(t, open(), longTTL), sampleName)
	nextFence := strings.NewReplacer("4000000000000001", "4000000000000002")
	token := regexp.MustCompile(` [A-Z2-7]{26} `)
	for i, key := range keys {
		got, want := server.Client().Get(t.Context(), key).Val(), nextFence.Replace(values[i])
		if token.ReplaceAllString(got, " token ") != token.ReplaceAllString(want, " token ") {
			t.Errorf("%s is %q, want %q but for the token", key, got, want)
		}
	}
}

func TestVersion1InPostgresIsStillRead(t *testing.T) {
	url := postgres.NewDatabase(t)
	pool := openPool(t, url)
	locker := poolLocker(t, pool, "shop", longTTL)
	postgres.Get(t).Psql(t, url, sample(t, "postgres.sql"))

	tx, err := pool.Begin(t.Context())
	check(t, err)
	t.Cleanup(func() { _ = tx.Rollback(t.Context()) })
	_, err = tx.Exec(t.Context(), sample(t, "postgres_holder.sql"))
	check(t, err)
	wantHeld(t, locker, sampleName)
	check(t, tx.Rollback(t.Context()))

	if got := cycle(t, locker, sampleName); got != farFence+1 {
		t.Errorf("the fence is %d, want %d", got, farFence+1)
	}
}

package larderpg

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/postgres/pgresult"
)

// resultTTL bounds how long a result that nothing has changed takes up room.
const resultTTL = 10 * time.Minute

// results is the cache behind all of a Tracker's cached handles.
type results struct {
	tracer    *tracer
	cache     addon.InlineReader
	standings *memo[string, *standing]
	excluded  *exclusion
	trial     *trial // nil unless Config.Trial is set

	mu     sync.Mutex // protects secret
	secret [32]byte   // with which the cache encrypts
}

// A Client has one cache for each name, which outlives a Tracker that is closed and opened again.
type resultCacheKey struct{ name string }

func newResults(client *larder.Client, t *tracer, config Config) (*results, error) {
	open := addon.Shared(t.core, resultCacheKey{t.name}, func() func() (addon.InlineReader, error) {
		return sync.OnceValues(func() (addon.InlineReader, error) {
			return newResultCache(client, t.name, cmp.Or(config.MaxBytes, defaultMaxBytes))
		})
	})
	cache, err := open()
	if err != nil {
		return nil, err
	}
	r := &results{tracer: t, cache: cache, standings: newStandings(), excluded: &exclusion{names: config.Exclude}}
	if config.Trial {
		r.trial = &trial{follower: t.follower, cache: cache}
	}
	return r, nil
}

func newResultCache(client *larder.Client, name string, maxBytes int64) (addon.InlineReader, error) {
	cache, err := larder.New(client, "sql/"+name, nil, larder.Options[resultKey, pgresult.Result]{
		TTL: resultTTL, MaxBytes: maxBytes, OutliveRedis: true, Version: pgresult.Format,
		Codec: larder.Codec{
			Name:    "rows",
			Marshal: func(from any) ([]byte, error) { return []byte(*from.(*pgresult.Result)), nil },
			Unmarshal: func(data []byte, to any) error {
				*to.(*pgresult.Result) = pgresult.Result(data)
				return nil
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return addon.Inline(cache), nil
}

// encryptFor gives the cache its key for one run of the primary. Nobody chose the rows that
// a handle stores, so they are encrypted even if the Client has no key. All processes derive
// the same one, from values that only a client of the database can read.
func (r *results) encryptFor(primary server) {
	secret := sha256.Sum256(fmt.Appendf(nil, "larder results %d %d %q", r.tracer.follower.Server(), primary.Started, primary.Database))
	r.mu.Lock()
	defer r.mu.Unlock()
	if secret != r.secret {
		r.secret = secret
		r.cache.EncryptWith(secret)
	}
}

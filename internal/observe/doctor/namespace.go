package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-cache/larder/internal/redis/store"
)

// A Namespace is read through its Store, which must own its client.
type Namespace struct {
	Store  *store.Store
	Name   string
	Where  string // the server, without credentials
	Secret string // the fingerprint of the id secret
}

// Time converts a log position, or another reading of the server's clock.
func Time(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

// Cause returns the text of an error from Redis. A server that does not know
// AUTH repeats its arguments, so those are cut off.
func (n Namespace) Cause(err error) string {
	text, _, _ := strings.Cut(n.Store.Explain(err).Error(), ", with args beginning with")
	return text
}

// NextStep says what to do about an error from Redis.
func NextStep(err error) string {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case redis.IsAuthError(err) || redis.HasErrorPrefix(err, "AUTH"):
		return "check the user and password in REDIS_URL"
	case store.IsDenied(err):
		return "use the application's Redis user, or grant this one the right"
	case redis.IsReadOnlyError(err):
		return "this server is a replica; point REDIS_URL at the primary"
	case notTLS:
		return "the server does not speak TLS; use redis:// in REDIS_URL"
	case untrusted:
		return "check the host in REDIS_URL; for a private CA, add ?ca_file=PATH"
	case errors.Is(err, io.EOF) || strings.Contains(err.Error(), "connection reset"):
		return "the server hung up; if it requires TLS, use rediss:// in REDIS_URL"
	}
	return "check REDIS_URL, and that Redis is running"
}

type primary struct {
	addr string // "" unless it is part of a Cluster
	rdb  redis.UniversalClient
}

func (n Namespace) primaries(ctx context.Context) ([]primary, error) {
	topology, err := n.Store.ReadTopology(ctx)
	if err != nil {
		return nil, err
	}
	var all []primary
	for _, shard := range topology.Shards {
		if shard.Client == nil {
			return nil, errors.New("the Cluster's slots are moving; try again")
		}
		all = append(all, primary{shard.Addr, shard.Client})
	}
	slices.SortFunc(all, func(a, b primary) int { return strings.Compare(a.addr, b.addr) })
	return all, nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// Literal returns a pattern for Scan that matches only text.
func Literal(text string) string { return globEscaper.Replace(text) }

// Scan returns up to limit keys that match pattern, in order, and whether those
// are all. It gives up after patience, since its cost grows with the whole server.
func (n Namespace) Scan(ctx context.Context, pattern string, limit int, patience time.Duration) (keys []string, complete bool, err error) {
	primaries, err := n.primaries(ctx)
	if err != nil {
		return nil, false, err
	}
	seen, deadline := map[string]bool{}, time.Now().Add(patience)
	sorted := func() []string { return slices.Sorted(maps.Keys(seen))[:min(len(seen), limit)] }
	for _, p := range primaries {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			if len(seen) > limit || time.Now().After(deadline) {
				return sorted(), false, nil
			}
			if keys, cursor, err = p.rdb.Scan(ctx, cursor, pattern, 1000).Result(); err != nil {
				return nil, false, err
			}
			for _, key := range keys {
				seen[key] = true
			}
		}
	}
	return sorted(), len(seen) <= limit, nil
}

package insight

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"sync"
	"time"

	"github.com/larder-cache/larder/internal/format/envelope"
)

// shareEvery is how often a process whose accounts have changed writes them to Redis.
const shareEvery = 5 * time.Second

// sharedFormat is the version of a record. A reader leaves out those of another.
const sharedFormat = 1

// A record is what one process keeps in Redis, sealed as a value is.
type record struct {
	Format int       `json:"format"`
	Since  time.Time `json:"since"` // when the process began to count
	Summary
}

// sealedAs ties a sealed record to its purpose, so that it cannot pass for an entry.
var sealedAs = []byte("accounts")

// A sharer writes a QueryTable to Redis, for the fleet's report.
type sharer struct {
	table   *QueryTable
	process string
	since   time.Time

	mu     sync.Mutex // held for a write, so that an older one cannot land after the last
	sent   progress
	warned bool
}

// A progress differs from an earlier one if the accounts do, or if Redis may have lost them.
type progress struct {
	revision, hits, passed int64
	loadersSaved           time.Duration
	lastReset              any
}

// share starts a sharer, which runs until the client is closed.
func (t *QueryTable) share() {
	t.isTrial() // while the tracker is open
	if t.core.Store() == nil {
		return
	}
	s := &sharer{table: t, process: rand.Text(), since: time.Now().UTC()}
	t.core.OnClose(func(ctx context.Context) error {
		s.writeIfChanged(ctx)
		return nil // a report that lacks the last seconds is no reason for Close to fail
	})
	go func() {
		for ticks := time.Tick(shareEvery); ; {
			select {
			case <-t.core.Done():
				return
			case <-ticks:
				s.writeIfChanged(context.Background())
			}
		}
	}()
}

func (s *sharer) writeIfChanged(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, health := s.table, s.table.core.Health()
	now := progress{hits: t.hits.Load(), passed: t.passed.Load(), loadersSaved: t.loadersSaved(), lastReset: health.LastReset}
	t.mu.Lock()
	now.revision = t.revision
	t.mu.Unlock()
	if now == s.sent || health.Outage != nil {
		return
	}
	err := s.write(ctx)
	if err == nil {
		s.sent = now
	} else if !s.warned {
		t.core.Logger().Info("larder: the accounts of queries could not be written to Redis, so `larder report` is behind", "error", err)
	}
	s.warned = err != nil
}

func (s *sharer) write(ctx context.Context) error {
	core, r := s.table.core, record{sharedFormat, s.since, s.table.Summary()}
	plain, err := json.Marshal(r)
	for err == nil && len(plain) > envelope.MaxSize {
		r.Queries = r.Queries[:len(r.Queries)/2] // those that lose most stay
		plain, err = json.Marshal(r)
	}
	if err != nil {
		return err
	}
	sealed, err := core.Sealer().Seal(nil, plain, sealedAs)
	if err != nil {
		return err
	}
	return core.Store().WriteAccounts(ctx, s.process, sealed)
}

package larderpg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgadmit"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A Tracker keeps a Client's entries right for one database. It is safe for concurrent use.
type Tracker struct {
	client   *larder.Client
	follower *pgfollow.Follower
	tracer   *tracer
	planner  *planner
	config   pgfollow.Config
	trial    bool
	results  func() (*results, error) // made when a cached handle first needs it
	unlist   func()                   // from the status page and the metrics

	used     chan struct{} // closed by markUsed
	markUsed func()
}

// Open starts to follow a database. databaseURL must reach the primary directly,
// not through a pooler. Call Open before the Client's caches are used: it drops
// the entries that they loaded without it.
//
// Open fails if the database is set up wrongly, and names the remedy. If the database
// is only down, or an open transaction delays the start, it returns a Tracker that
// keeps trying; meanwhile results are not stored. ctx limits only Open itself.
//
// One process of the namespace streams the WAL for all. If no process's role has
// REPLICATION, run `larder postgres follow` with one that has.
func Open(ctx context.Context, client *larder.Client, databaseURL string, config Config) (*Tracker, error) {
	if client == nil {
		return nil, errors.New("larderpg: the client is nil")
	}
	t := &Tracker{client: client, trial: config.Trial, used: make(chan struct{})}
	t.markUsed = sync.OnceFunc(func() { close(t.used) })
	var err error
	t.config, err = config.resolve(databaseURL)
	if err != nil {
		return nil, fmt.Errorf("larderpg: %w", err)
	}
	core := addon.Of(client)
	queries, judge := insight.QueriesOf(core), pgadmit.NewJudge()
	var follower atomic.Pointer[pgfollow.Follower] // set before any query runs
	t.config.OnActivity = func(a pgshape.Activity) {
		queries.Changed(t.config.Name, a.Table, insight.Change{Column: string(a.Column), Rows: a.Rows})
		if unwanted := judge.Changed(a.Table, core.Now()); unwanted != nil {
			go follower.Load().Drop(unwanted) // the follower is locked during this call
		}
	}
	t.follower, err = pgfollow.Open(ctx, core, t.config)
	if err != nil {
		return nil, fmt.Errorf("larderpg: %w", err)
	}
	follower.Store(t.follower)
	t.tracer = newTracer(core, t.follower, t.config, queries, judge)
	config.Exclude = slices.Clone(config.Exclude)
	t.results = sync.OnceValues(func() (*results, error) { return newResults(client, t.tracer, config) })
	t.planner = &planner{config: t.config.Conn.Copy(), turn: make(chan struct{}, 1)}
	t.unlist = insight.Of(core).Trackers.Add(t.config.Name, t.insight)
	core.OnClose(t.Close)
	go t.warnIfUnused()
	return t, nil
}

func (t *Tracker) insight() insight.Tracker {
	stats := t.follower.Stats()
	return insight.Tracker{
		Name: t.config.Name, Leading: stats.Leading, Lag: stats.Lag, CommitLag: t.config.CommitLag, Problem: stats.Problem,
		Changes: stats.Changes, Gaps: stats.Gaps, LateCommits: stats.LateCommits, Trial: t.trial,
	}
}

// Sync returns once this process sees every commit that ended before the call,
// changes of schema included. It waits out an outage for as long as ctx lets it.
func (t *Tracker) Sync(ctx context.Context) error {
	if err := t.follower.Sync(ctx); err != nil {
		return fmt.Errorf("larderpg: %w", err)
	}
	return nil
}

// Close stops following, and this process stops serving the database's entries. If
// it streams the WAL, it first hands that over to another process, which takes two
// seconds at most. Closing the Client does the same. It may be called twice.
func (t *Tracker) Close(ctx context.Context) error {
	t.markUsed()
	t.unlist()
	t.tracer.primary.stop()
	if err := errors.Join(t.follower.Close(ctx), t.planner.close(ctx)); err != nil {
		return fmt.Errorf("larderpg: %w", err)
	}
	return nil
}

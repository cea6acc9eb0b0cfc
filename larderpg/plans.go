package larderpg

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgplan"
)

const (
	allPlansBytes = 24 << 20 // roughly
	planBytes     = 8 << 10  // roughly, for each table of a plan
)

// plans remembers, in bounded memory, the last attempt to plan each text.
type plans struct {
	attempts memo[planKey, *attempt]

	mu       sync.Mutex                // protects planning
	planning map[planKey]chan struct{} // each is closed when its attempt ends
}

type planKey struct{ sql, meaning string }

// An attempt is a plan, or why there is none.
type attempt struct {
	generation *generation
	plan       *pgplan.Plan
	confirmed  atomic.Bool
	failed     *setback // nil if there is a plan
}

func newPlans() *plans {
	weigh := func(k planKey, a *attempt) int {
		tables := 0
		if a.plan != nil {
			tables = len(a.plan.Shapes())
		}
		return len(k.sql) + len(k.meaning) + planBytes*(1+tables)
	}
	return &plans{attempts: memo[planKey, *attempt]{limit: allPlansBytes, weigh: weigh}, planning: map[planKey]chan struct{}{}}
}

func (a *attempt) err() error {
	if a.failed == nil {
		return nil
	}
	return a.failed.err
}

// plan returns an attempt that has the plan of sql for a session. Of concurrent callers
// one plans, and the others wait for it. isNew says that this one did.
func (t *tracer) plan(ctx context.Context, s *session, id *identity, sql string) (a *attempt, isNew bool, err error) {
	key, ps := planKey{sql, id.Meaning}, t.plans
	spare := timeToSpare(ctx)
	until := time.Now().Add(spare)
	for {
		ps.mu.Lock()
		last, _ := ps.attempts.get(key)
		if last != nil && last.generation == t.currentGeneration() && !last.failed.isWorthRetrying(spare) {
			ps.mu.Unlock()
			return last, false, last.err()
		}
		other, busy := ps.planning[key]
		if !busy {
			ps.planning[key] = make(chan struct{})
			ps.mu.Unlock()
			a = ps.attempt(ctx, s, key, last, until)
			return a, true, a.err()
		}
		ps.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		case <-time.After(time.Until(until)):
			return nil, false, pgplan.ErrOutOfTime
		}
	}
}

// attempt plans, for the caller that put key in planning. A plan made in a transaction is
// only as new as the transaction, whose view of the catalog may be.
func (ps *plans) attempt(ctx context.Context, s *session, key planKey, last *attempt, until time.Time) *attempt {
	defer func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		close(ps.planning[key])
		delete(ps.planning, key)
	}()
	had := time.Until(until)
	plan, err := pgplan.Make(ctx, pgplan.Borrow(s.conn.PgConn(), until), key.sql)
	a := &attempt{generation: s.tx.generation, plan: plan}
	if err != nil {
		var earlier *setback
		if last != nil {
			earlier = last.failed
		}
		a.failed = newSetback(err, had, earlier)
	}
	// A connection that has failed says nothing about the query.
	if len(key.sql) <= pgplan.MaxText && !s.conn.IsClosed() && ctx.Err() == nil {
		ps.attempts.set(key, a)
	}
	return a
}

// failedPlanning keeps the server's message, which may quote a value, out of the reason.
// Without a plan it is not known whether the result is one caller's.
func failedPlanning(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return private("planning it failed (SQLSTATE " + e.Code + ")")
	}
	if errors.Is(err, pgplan.ErrOutOfTime) {
		return private("planning it takes more than a quarter of the time that its context leaves, or 5 s")
	}
	return refusal("its connection failed or timed out")
}

const errSchemaChanged = refusal("the schema has just changed; a later load will be stored")

// confirm makes sure, once, that the leader knows the views and functions as the plan does. Otherwise:
//
//	migration: creates a view    here: plans, and stores    migration: replaces it
//	leader: finds a new view, which ends nothing
func (t *tracer) confirm(ctx context.Context, a *attempt) error {
	if !a.plan.UsesDefinitions || a.confirmed.Load() {
		return nil
	}
	ctx, cancel := leavingTimeForQuery(ctx)
	defer cancel()
	if err := t.follower.Look(ctx); err != nil {
		return err
	}
	if a.generation != t.currentGeneration() {
		return errSchemaChanged
	}
	a.confirmed.Store(true)
	return nil
}

package larderpg

import (
	"context"
	"time"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgadmit"
	"github.com/larder-cache/larder/internal/postgres/pgresult"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A runner sends a read's query on its caller's connection, and keeps the rows or the error
// for that caller. It returns what may be stored.
type runner func(context.Context) (pgresult.Result, error)

// identity returns that of a session on which the read may be answered from the cache, or nil.
func (r *read) identity(ctx context.Context, s *session) *identity {
	pg := s.conn.PgConn()
	if pg.IsClosed() || pg.IsBusy() || s.inTransaction() || !s.tap.connected() {
		return nil
	}
	id := s.knownIdentity()
	if id == nil {
		id = r.identify(ctx, s)
	}
	// A lock may have been granted by a commit that has not yet returned to its writer. A
	// typed cache's key does not have the session's settings.
	if id == nil || id.Locked || r.inLoader && s.differsByCaller(id) {
		return nil
	}
	return id
}

func (r *read) identify(ctx context.Context, s *session) *identity {
	t, admission, began := r.results.tracer, r.text.standing.admission, r.results.tracer.core.Now()
	if admission.Paused(began) {
		return nil
	}
	t.enter(ctx, s, began)
	defer s.tap.leaveCall()
	id, _ := s.identify(ctx, 0) // the query itself reports a broken connection
	cost := t.core.Now().Sub(began)
	t.follower.Drop(t.judge.Spent(admission, cost, began))
	r.text.standing.ledger.spend(cost)
	return id
}

// fetch answers a read that local could not. It returns a stored result, or else Unfit,
// and then the answer is run's if that has been called, and otherwise the database's.
func (r *read) fetch(ctx context.Context, s *session, id *identity, run runner) pgresult.Result {
	rs, admission := r.results, r.text.standing.admission
	if admission.Paused(rs.tracer.core.Now()) || !rs.tracer.source.Leased() {
		return pgresult.Unfit
	}
	key, hasKey := r.keyWith(id, s.conn.TypeMap())
	if hasKey && !rs.tracer.history.see(key.Hash) && admission.Selective() {
		rs.tracer.follower.Drop(rs.tracer.judge.Unseen(admission, rs.tracer.core.Now()))
		return pgresult.Unfit
	}
	if !r.isStorable(ctx, s, id) {
		return pgresult.Unfit
	}
	if !hasKey {
		key, hasKey = r.keyWith(id, s.conn.TypeMap()) // there is a plan now
	}
	if !hasKey {
		return pgresult.Unfit
	}

	loaded := false
	e := rs.cache.Fetch(ctx, key, r.text.patience(), func(ctx context.Context) (entry.Value, error) {
		loaded = true
		result, err := r.load(ctx, s, id, key, run)
		return entry.ValueOf(result), err
	})
	result := resultOf(e)
	if loaded || result == pgresult.Unfit {
		return pgresult.Unfit
	}
	r.text.standing.ledger.setState(insight.Served, "")
	if rs.trial == nil {
		return result
	}
	actual, err := run(ctx)
	r.hit(ctx, result)
	if err == nil && actual.Sum() != result.Sum() {
		rs.trial.add(suspect{key, e, r.account(ctx)})
	}
	return pgresult.Unfit
}

// patience is how long a read waits for another's load before it asks the database itself.
func (t *repeatedText) patience() time.Duration { return time.Second + 2*time.Duration(t.took.Load()) }

// isStorable plans the text, unless that has been done, and opens its account.
func (r *read) isStorable(ctx context.Context, s *session, id *identity) bool {
	t, books := r.results.tracer, r.text.standing.ledger
	began := t.core.Now()
	t.enter(ctx, s, began)
	defer s.tap.leaveCall()
	attempt, isNew, err := t.plan(ctx, s, id, r.sql)
	shown := r.statement.outline
	if err == nil && attempt.plan.Unfollowable == "" {
		shown = r.statement.masked
	}
	if account := books.open(shown()); isNew {
		account.Spend(t.core.Now().Sub(began))
	}
	if err != nil {
		r.refuse(failedPlanning(err).Error())
		return false
	}
	reason := r.whyNotStored(ctx, s, attempt)
	if reason != "" {
		r.refuse(reason)
	}
	return reason == ""
}

func (r *read) whyNotStored(ctx context.Context, s *session, a *attempt) string {
	t, plan := r.results.tracer, a.plan
	switch {
	case plan.Unfollowable != "":
		return plan.Unfollowable
	case plan.PerSession != "":
		return plan.PerSession
	case plan.Varies != "":
		return plan.Varies
	case len(plan.Shapes()) == 0:
		return insight.ReadsNoTable
	}
	switch excluded, err := r.results.excluded.covers(ctx, t, s, plan); {
	case err != nil:
		return failedPlanning(err).Error()
	case excluded:
		return insight.Excluded
	}
	primary, err := t.primary.identify(ctx)
	if err != nil {
		return err.Error()
	}
	r.results.encryptFor(primary.server)
	return ""
}

// refuse leaves the query to the database for a moment. Nobody asked for it to be stored, so nothing is logged.
func (r *read) refuse(reason string) {
	r.text.standing.admission.Rest(r.results.tracer.core.Now())
	r.text.standing.ledger.setState(insight.NotStored, reason)
}

// load runs the query for the key's entry. The tracer follows it as it does any loader's.
func (r *read) load(ctx context.Context, s *session, id *identity, key entry.Key, run runner) (pgresult.Result, error) {
	t, load := r.results.tracer, scope.From(ctx)
	s.handleLoad, s.handleReading = load, nil
	result, err := run(ctx)
	followed := s.handleReading
	s.handleLoad, s.handleReading = nil, nil
	if followed == nil || err != nil && ctx.Err() != nil { // pgx has refused it, or its caller has left
		load.ReadUnfollowed()
		return result, err
	}

	counted := followed.describe()
	counted.Cache = ""
	switch {
	case counted.Reason != "":
	case counted.Varies != "":
		load.Private()
		counted.Reason = counted.Varies
	case s.identity == nil || s.identity.sum != id.sum: // behind a pooler, the load has read it again
		load.Private()
		counted.Reason = "its connection's settings changed while it ran"
	case result == pgresult.Unfit: // that is stored, so that later reads do not wait for each other
		counted.Reason = "its result is larger than 1 MB, or has a time in a codec's ScanLocation"
	default:
		r.text.took.Store(int64(counted.Took))
	}
	before := t.history.replace(key.Hash, past{load.Began(), result.Sum()})
	if counted.Reason == "" && before.at != 0 {
		counted.EndedBy, counted.Unchanged = followed.endedBy(before.at), before.sum == result.Sum()
	}
	r.account(ctx).Add(counted)
	t.follower.Drop(t.judge.Loaded(r.text.standing.admission, pgadmit.Load{
		Took: counted.Took, Cost: counted.Cost, Previous: before.at, Unchanged: counted.Unchanged,
		Refused: counted.Reason != "", Shapes: followed.shapes(),
	}, t.core.Now()))
	return result, err
}

package larderpg

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
	"github.com/larder-cache/larder/internal/read/scope"
)

// spareDependencies is how many of an entry's dependencies values leave free, for
// later queries' tables and for the loader's own.
const spareDependencies = 1024

// A refusal says why a result is not stored.
type refusal string

func (r refusal) Error() string { return string(r) }

// A private refusal also keeps the result from callers that wait for the same load.
type private string

func (p private) Error() string { return string(p) }

// A reading is one run of a query by a loader.
type reading struct {
	*tracer
	load         *scope.Scope
	statement    *statement
	keys         []string
	unscanned    []uint32
	dependencies []pgplan.Dependency
	once         sync.Once
}

// track makes a loader's entry depend on q, which is about to be sent, or keeps it from being stored.
func (t *tracer) track(ctx context.Context, load *scope.Scope, s *session, q *query, batch, afterSet bool) {
	if !q.Reads && !q.Writes {
		return
	}
	if q.statement == plainWrite {
		q.statement = t.statements.classify(q.sql)
	}
	r := &reading{tracer: t, load: load, statement: q.statement}
	with := optionsOf(ctx, load)
	var err error
	switch {
	case s.inTransaction() && s.tx.began < load.Began():
		err = private("it ran in a transaction that began before the load")
	case with&untracked != 0:
		return
	case s.tx.wrote:
		err = private("its transaction has written")
	case afterSet:
		err = private("it follows a change of settings in one batch")
	default:
		err = r.resolve(ctx, s, q, with)
	}
	if err != nil {
		r.refuse(err)
		return
	}
	if batch || s.tap == nil || !r.canNarrow() {
		r.settle(nil, false)
		return
	}
	s.reading = r
	s.tap.start()
	load.OnFinish(func(context.Context) { r.settle(nil, false) }) // the loader may leave its rows open
}

func (r *reading) resolve(ctx context.Context, s *session, q *query, with options) error {
	// Without a plan that shows all it reads, a result may rest on its caller's role or settings.
	unplanned := func(reason string) error {
		if with&sessionInKey != 0 {
			return refusal(reason)
		}
		return private(reason)
	}
	conn := s.conn.PgConn()
	switch {
	case q.Writes:
		return unplanned("it writes, or may")
	case q.Several:
		return private("it is several statements in one text")
	case !q.Plannable:
		return private("it is not a SELECT")
	case conn.TxStatus() == 'E':
		return refusal("its transaction has failed")
	case conn.ParameterStatus("client_encoding") != "UTF8" || conn.ParameterStatus("standard_conforming_strings") != "on":
		return private("its connection needs client_encoding = UTF8 and standard_conforming_strings = on")
	}
	id, err := s.identify(ctx)
	if err != nil {
		return failedPlanning(err)
	}
	if id.Database != r.follower.Database() {
		return unplanned("its connection is to another database than the tracker's")
	}
	seesFrom, err := r.oldestState(s, id)
	if err != nil {
		return err
	}
	if q.rewriter != nil {
		if q.sql, q.args, err = q.rewriter.RewriteQuery(ctx, s.conn, q.sql, q.args); err != nil {
			return refusal("its arguments do not fit its text")
		}
	}
	plan, err := r.plan(ctx, s, id, q.sql)
	switch {
	case err != nil:
		return failedPlanning(err)
	case plan.Session != "" && with&sessionInKey == 0:
		return private(plan.Session)
	case plan.Blind != "":
		return unplanned(plan.Blind)
	}
	if err := r.confirm(ctx, plan); err != nil {
		return err
	}
	if with&perKey != 0 {
		r.keys = r.load.IDs()
	}
	execution := &run{ctx: ctx, follower: r.follower, session: s, query: q, params: plan.Params, seesFrom: seesFrom}
	r.unscanned = plan.Unscanned
	r.dependencies, err = plan.Resolve(execution, r.keys, r.load.Room()-spareDependencies)
	return err
}

// oldestState returns the oldest moment whose state a query on s may read, or
// clock.Never if that is its own start.
func (r *reading) oldestState(s *session, id *identity) (clock.Time, error) {
	oldest := clock.Never
	if s.inTransaction() && (s.tx.snapshot || id.Snapshot) {
		oldest = s.tx.began
	}
	if s.conn.PgConn().ParameterStatus("in_hot_standby") != "on" {
		return oldest, nil
	}
	lag := r.load.SourceLag()
	if lag == 0 {
		return 0, private("it ran on a standby, and the cache has no SourceLag")
	}
	oldest = min(oldest, r.node.Clock.Now()).Add(-lag)
	if r.currentGeneration().since > oldest {
		return 0, private("its standby may not have the latest schema yet; a later load will be stored")
	}
	return oldest, nil
}

// failedPlanning keeps the server's message, which may quote a value, out of the reason.
// Without a plan it is not known whether the result is one caller's.
func failedPlanning(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return private("planning it failed (SQLSTATE " + e.Code + ")")
	}
	return refusal("its connection failed or timed out")
}

func (r *reading) refuse(reason error) {
	if _, ok := errors.AsType[private](reason); ok {
		r.load.Private()
	}
	r.load.ReadUnfollowed(r.source)
	if r.count(nil, reason.Error()) {
		r.node.Logger().Warn("larder: a query's result is not stored", "cache", r.load.Cache(), "query", r.statement.shown(), "reason", reason.Error())
	}
}

func (r *reading) count(dependencies []pgplan.Dependency, reason string) (firstRefusal bool) {
	uses := make([]*insight.Use, len(dependencies))
	for i, d := range dependencies {
		uses[i] = &d.Way.Use
	}
	return r.stats.Add(insight.Run{Source: r.name, SQL: r.statement.shown(), Cache: r.load.Cache(), Uses: uses, Reason: reason})
}

func (r *reading) canNarrow() bool {
	for _, d := range r.dependencies {
		if d.CanNarrow() {
			return true
		}
	}
	return false
}

// settle gives the entry its dependencies, narrowed to the query's rows if those are known.
func (r *reading) settle(rows [][][]byte, known bool) {
	r.once.Do(func() {
		// Queries of one loader may run side by side, and must not count on the same room.
		turn := scope.Value(r.load, roomKey{}, func() *sync.Mutex { return new(sync.Mutex) })
		turn.Lock()
		defer turn.Unlock()
		dependencies := r.dependencies
		if known {
			var narrowed []pgplan.Dependency
			for _, d := range dependencies {
				narrowed = append(narrowed, d.Narrow(rows)...)
			}
			if countRefs(narrowed) <= min(pgplan.MaxValues, r.load.Room()-spareDependencies) {
				dependencies = narrowed
			}
		}
		if countRefs(dependencies)+len(r.unscanned) > r.load.Room() {
			r.refuse(refusal("its entry has too many dependencies"))
			return
		}
		r.depend(dependencies)
		r.count(dependencies, "")
	})
}

type roomKey struct{}

func countRefs(dependencies []pgplan.Dependency) int {
	count := 0
	for _, d := range dependencies {
		count += len(d.Way.Shapes) * (2 + len(d.Matches))
	}
	return count
}

func (r *reading) depend(dependencies []pgplan.Dependency) {
	refs := make([]string, 0, countRefs(dependencies)+len(r.unscanned))
	for _, table := range r.unscanned {
		refs = append(refs, r.source.Ref(pgshape.TableGroup(table), ""))
	}
	for _, d := range dependencies {
		for _, shape := range d.Way.Shapes {
			refs = append(refs, r.source.Ref(pgshape.TableGroup(shape.Table), ""), r.source.Ref(shape.Group(), ""))
			for _, m := range d.Matches {
				if ref := r.source.Ref(shape.Group(), m.Detail); m.Key == 0 {
					refs = append(refs, ref)
				} else {
					r.load.DependFor(r.keys[m.Key-1], ref)
				}
			}
		}
	}
	r.load.RestOn(r.source)
	r.load.Depend(refs...)
}

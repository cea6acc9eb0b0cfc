package larderpg

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/postgres/pgplan"
	"github.com/larder-cache/larder/internal/postgres/pgresult"
	"github.com/larder-cache/larder/internal/read/entry"
	"github.com/larder-cache/larder/internal/read/scope"
)

// A read is one query on a cached handle that the cache may answer. It goes through these
// steps, and at each it may be left to the database, as if there were no cache:
//
//  1. newRead looks at the text and the context.
//  2. local looks in the process, given the identity of a session.
//  3. fetch, with a connection, plans the text. It then looks in Redis, waits for another
//     caller's load, or loads on that connection.
type read struct {
	results   *results
	statement *statement
	text      *repeatedText
	handle    string // what kind it is, and how it converts values
	inLoader  bool   // a typed cache's loader is making it

	sql     string
	mode    pgx.QueryExecMode
	options []any // pgx's, other than a rewriter
	args    []any
	encoded []byte // args for the key, once any has needed encoding

	rewritten      bool // sql is not as the caller gave it
	changed        bool // nor are args
	encodingFailed bool
}

// newRead returns false if the query is for the database. mode is that of the handle.
func (rs *results) newRead(ctx context.Context, handle string, mode pgx.QueryExecMode, sql string, args []any) (r read, ok bool) {
	if len(sql) > pgplan.MaxText {
		return r, false
	}
	r = read{results: rs, handle: handle, sql: sql, mode: mode, args: args}
	if !r.takeOptions(ctx) {
		return read{}, false
	}
	r.statement = rs.tracer.statements.get(r.sql)
	if !r.statement.repeatable || ctx.Err() != nil || isFresh(ctx) {
		return read{}, false
	}
	told := scope.Of(ctx)
	if told.Tx != nil {
		return read{}, false
	}
	if load, byContext := told.Find(); rs.tracer.core.Owns(load) {
		if optionsOf(ctx, load, byContext) != 0 || load.SourceLag() != 0 { // they apply to the loader's own SQL
			return read{}, false
		}
		r.inLoader = true
	}
	r.text = rs.sight(r.sql, r.statement)
	return r, r.text != nil
}

// takeOptions returns false for a rewriter that only pgx may run.
func (r *read) takeOptions(ctx context.Context) bool {
	var rewriter pgx.QueryRewriter
options:
	for ; len(r.args) > 0; r.args = r.args[1:] {
		switch option := r.args[0].(type) {
		case pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
			r.options = append(r.options, option)
		case pgx.QueryExecMode:
			r.options, r.mode = append(r.options, option), option
		case pgx.QueryRewriter:
			rewriter = option
		default:
			break options
		}
	}
	if rewriter == nil {
		return true
	}
	if !isPure(rewriter) {
		return false
	}
	var err error
	r.sql, r.args, err = rewriter.RewriteQuery(ctx, nil, r.sql, r.args)
	r.args, r.rewritten, r.changed = slices.Clone(r.args), true, true
	return err == nil
}

// toSend returns the query for the driver, given the one that the caller made.
func (r *read) toSend(sql string, args []any) (string, []any) {
	if r.rewritten {
		sql = r.sql
	}
	if r.changed {
		args = slices.Concat(r.options, r.args)
	}
	return sql, args
}

// keyWith returns the key for a session, after encoding the arguments that need it.
func (r *read) keyWith(id *identity, types *pgtype.Map) (key entry.Key, ok bool) {
	key, ok = r.key(id)
	if ok || r.encodingFailed {
		return key, ok
	}
	t := r.results.tracer
	known, _ := t.plans.attempts.get(planKey{r.sql, id.Meaning})
	if known == nil || known.plan == nil || known.generation != t.currentGeneration() { // a parameter's type may have changed
		return key, false
	}
	r.encodingFailed = !r.encodeArguments(types, known.plan.Params)
	return r.key(id)
}

// isHopeless reports whether the query is paused with next to nothing stored, so that a look is not worth its time.
func (r *read) isHopeless() bool {
	admission := r.text.standing.admission
	return admission.Selective() && admission.Paused(r.results.tracer.core.Now())
}

// local returns the result that the process has for a session, or else Unfit.
func (r *read) local(ctx context.Context, id *identity, types *pgtype.Map) pgresult.Result {
	if r.results.trial != nil {
		return pgresult.Unfit
	}
	key, ok := r.keyWith(id, types)
	if !ok {
		return pgresult.Unfit
	}
	return resultOf(r.results.cache.Local(ctx, key))
}

func resultOf(e *entry.Entry) pgresult.Result {
	if e == nil {
		return pgresult.Unfit
	}
	return entry.ValueAs[pgresult.Result](e.Value)
}

// hit counts an answer from the cache.
func (r *read) hit(ctx context.Context, result pgresult.Result) {
	r.text.standing.admission.Hit(result.Took())
	if account := r.account(ctx); account != nil {
		account.Hit(result.Took())
	}
}

// passed counts a read that was left to the database at began. It does nothing for the zero read.
func (r *read) passed(ctx context.Context, began time.Time) {
	if r.text == nil {
		return
	}
	if account := r.account(ctx); account != nil {
		account.Pass(time.Since(began))
	}
}

// account returns that of the query, or nil, and notes that the caller's request has run it.
func (r *read) account(ctx context.Context) *insight.Account {
	account := r.text.standing.ledger.account()
	if account != nil {
		scope.Of(ctx).Trail.Add(account)
	}
	return account
}

package larderpg

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
)

// A query is a text with its arguments.
type query struct {
	sql       string
	args      []any
	described bool           // pgx asks the server for the types of its parameters
	neverSent bool           // it was given to Depend, so pgx will not encode its arguments
	bound     *pgproto3.Bind // the arguments as they were sent; if not nil, it replaces args
}

// readQuery takes pgx's options off the arguments, and looks up a prepared statement's name.
func (s *session) readQuery(sql string, args []any) (q query, rewriter pgx.QueryRewriter) {
	mode := s.mode
options:
	for ; len(args) > 0; args = args[1:] {
		switch option := args[0].(type) {
		case pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		case pgx.QueryExecMode:
			mode = option
		case pgx.QueryRewriter:
			rewriter = option
		default:
			break options
		}
	}
	q = query{sql: sql, args: args, described: mode != pgx.QueryExecModeExec && mode != pgx.QueryExecModeSimpleProtocol}
	if prepared, ok := s.tap.prepared[sql]; ok && sql != "" {
		q.sql, q.described = prepared.sql, true
	}
	return q, rewriter
}

// rewriteIfPure reports whether it has applied the rewriter.
func (q *query) rewriteIfPure(ctx context.Context, rewriter pgx.QueryRewriter) bool {
	if !isPure(rewriter) {
		return false
	}
	sql, args, err := rewriter.RewriteQuery(ctx, nil, q.sql, q.args)
	if err == nil { // otherwise pgx fails in the same way
		q.sql, q.args = sql, args
	}
	return true
}

// isPure is true only of pgx's own rewriters, since any other may count its calls or change its arguments in place.
func isPure(rewriter pgx.QueryRewriter) bool {
	switch rewriter.(type) {
	case pgx.NamedArgs, pgx.StrictNamedArgs:
		return true
	}
	return false
}

// rewriteQueued runs the rewriter of a batch's query in pgx's place: pgx too stores the
// outcome in the batch, and it now finds none to run. It reports false if the batch will fail.
func rewriteQueued(ctx context.Context, conn *pgx.Conn, queued *pgx.QueuedQuery) bool {
	var rewriter pgx.QueryRewriter
	args := queued.Arguments
	for ; len(args) > 0; args = args[1:] {
		next, ok := args[0].(pgx.QueryRewriter)
		if !ok {
			break
		}
		rewriter = next
	}
	if rewriter == nil {
		return true
	}
	sql, args, err := rewriter.RewriteQuery(ctx, conn, queued.SQL, args)
	if err != nil {
		queued.Arguments = []any{&failedRewrite{queued, queued.Arguments, err}}
		return false
	}
	queued.SQL, queued.Arguments = sql, args
	return true
}

// A failedRewrite gives pgx a rewriter's error, and puts the query's arguments back.
type failedRewrite struct {
	queued *pgx.QueuedQuery
	args   []any
	err    error
}

func (f *failedRewrite) RewriteQuery(context.Context, *pgx.Conn, string, []any) (string, []any, error) {
	f.queued.Arguments = f.args
	return "", nil, f.err
}

package larderpg

import (
	"bytes"
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/larder-cache/larder/internal/clock"
	"github.com/larder-cache/larder/internal/postgres/pgfollow"
	"github.com/larder-cache/larder/internal/postgres/pgshape"
)

// A query is a statement with its arguments.
type query struct {
	*statement
	sql       string
	args      []any
	described bool // pgx asks the server for the types of its parameters
	rewriter  pgx.QueryRewriter
}

// readOptions takes pgx's options off the arguments, and looks up a prepared statement's name.
func (q *query) readOptions(ctx context.Context, s *session) {
	mode := s.mode
options:
	for ; len(q.args) > 0; q.args = q.args[1:] {
		switch option := q.args[0].(type) {
		case pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		case pgx.QueryExecMode:
			mode = option
		case pgx.QueryRewriter:
			q.rewriter = option
		default:
			break options
		}
	}
	switch q.rewriter.(type) {
	case nil, pgx.NamedArgs, pgx.StrictNamedArgs: // these change only the parameters, which can wait
	default:
		if sql, args, err := q.rewriter.RewriteQuery(ctx, s.conn, q.sql, q.args); err == nil {
			q.sql, q.args, q.rewriter = sql, args, nil
		}
	}
	q.described = mode != pgx.QueryExecModeExec && mode != pgx.QueryExecModeSimpleProtocol
	if sql, ok := s.named[q.sql]; ok {
		q.sql, q.described = sql, true
	}
}

// A run lets a plan see one execution of a query.
type run struct {
	ctx      context.Context
	follower *pgfollow.Follower
	session  *session
	query    *query
	params   []uint32
	// seesFrom is the oldest moment whose state the query may read, or clock.Never
	// if it takes its snapshot when it starts.
	seesFrom clock.Time
}

// leavingTimeForQuery limits a wait for the leader to a quarter of the time that ctx has left.
func leavingTimeForQuery(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/4)
	}
	return ctx, func() {}
}

func (r *run) Register(shapes []pgshape.Shape) error {
	ctx, cancel := leavingTimeForQuery(r.ctx)
	defer cancel()
	if err := r.follower.Register(ctx, shapes...); err != nil {
		return err
	}
	if r.seesFrom != clock.Never && len(shapes) > 0 && r.follower.RegisteredAt(shapes...) > r.seesFrom {
		return refusal("its snapshot may be older than the following of what it reads; a later load will be stored")
	}
	return nil
}

// Argument encodes an argument as pgx is about to, and returns it as text.
func (r *run) Argument(n int) ([]byte, bool) {
	if len(r.query.args) != len(r.params) {
		return nil, false
	}
	arg, typ := r.query.args[n-1], r.params[n-1]
	switch arg := arg.(type) {
	case string:
		return append([]byte{}, arg...), true
	case int64:
		return strconv.AppendInt(nil, arg, 10), true
	case int:
		return strconv.AppendInt(nil, int64(arg), 10), true
	}
	var description *pgconn.StatementDescription
	if r.query.described {
		description = &pgconn.StatementDescription{ParamOIDs: []uint32{typ}}
	}
	types := r.session.conn.TypeMap()
	var sent pgx.ExtendedQueryBuilder
	if sent.Build(types, description, []any{arg}) != nil {
		return nil, false
	}
	if sent.ParamValues[0] == nil || sent.ParamFormats[0] == pgx.TextFormatCode {
		// Bytes go to a text parameter as hex, unless the statement was prepared after all.
		return sent.ParamValues[0], r.query.described || typ == pgtype.ByteaOID || !bytes.Contains(sent.ParamValues[0], []byte(`\x`))
	}
	known, ok := types.TypeForOID(typ)
	if !ok {
		return nil, false
	}
	value, err := known.Codec.DecodeValue(types, typ, pgx.BinaryFormatCode, sent.ParamValues[0])
	if err != nil {
		return nil, false
	}
	text, err := types.Encode(typ, pgx.TextFormatCode, value, []byte{})
	return text, err == nil && text != nil
}

// maxPreparedProbes bounds those of one connection.
const maxPreparedProbes = 128

func (r *run) Probe(sql string, args [][]byte, mayWait bool) ([][][]byte, bool) {
	s, conn := r.session, r.session.conn.PgConn()
	var result *pgconn.Result
	err := s.safely(r.ctx, mayWait, func() error {
		name, prepared := s.probes[sql]
		// Only this mode says that prepared statements work, which behind a pooler they may not.
		if !prepared && s.mode == pgx.QueryExecModeCacheStatement && s.probeCount < maxPreparedProbes {
			s.probeCount++
			name = "larder_" + pgshape.Detail([]byte(sql), []byte(strconv.Itoa(s.probeCount)))
			if _, err := conn.Prepare(r.ctx, name, sql, nil); err != nil {
				return err
			}
			s.probes[sql], prepared = name, true
		}
		if prepared {
			result = conn.ExecPrepared(r.ctx, name, args, nil, nil).Read()
		} else {
			result = conn.ExecParams(r.ctx, sql, args, nil, nil, nil).Read()
		}
		return result.Err
	})
	if err != nil {
		delete(s.probes, sql) // DISCARD ALL or a new schema may have spoiled it
		return nil, false
	}
	return result.Rows, true
}

package pgplan

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// paramShift is added to the numbers of a query's parameters. Before PostgreSQL
// 17 a plan writes the results of its subqueries as $0, $1 and so on too.
const paramShift = 100

// The plan is never run. These settings give it one form whatever the indexes
// and statistics: every partition, each condition at its scan, and joins that
// state their keys. A partial index would hide its condition.
const planSettings = `SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL enable_partition_pruning = off; SET LOCAL constraint_exclusion = off;
SET LOCAL enable_indexscan = off; SET LOCAL enable_indexonlyscan = off; SET LOCAL enable_bitmapscan = off;
SET LOCAL enable_tidscan = off; SET LOCAL enable_seqscan = on; SET LOCAL enable_sort = on;
SET LOCAL enable_nestloop = off; SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashjoin = on;
SET LOCAL enable_partitionwise_join = off; SET LOCAL enable_partitionwise_aggregate = off;
SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL jit = off`

const undo = "ROLLBACK TO SAVEPOINT larder"

const cleanUpTimeout = time.Second

// Aside runs fn in a transaction, or under a savepoint of the one that is open,
// and rolls that back. So a statement that fails in fn aborts nothing. It waits
// only briefly for locks, since it may touch partitions that the query does not.
func Aside(ctx context.Context, conn *pgconn.PgConn, fn func() error) error {
	begin, end := "BEGIN", "ROLLBACK"
	if conn.TxStatus() != 'I' {
		begin, end = "SAVEPOINT larder_aside", "ROLLBACK TO SAVEPOINT larder_aside; RELEASE SAVEPOINT larder_aside"
	}
	if err := conn.Exec(ctx, begin+"; SET LOCAL lock_timeout = '100ms'; SAVEPOINT larder").Close(); err != nil {
		return err
	}
	err := fn()
	return errors.Join(err, cleanUp(ctx, conn, end))
}

// explain returns the generic plan of sql and the types of its parameters. It runs within Aside.
func explain(ctx context.Context, conn *pgconn.PgConn, sql string) (tree *node, params []uint32, err error) {
	shifted, err := shiftParams(sql)
	if err != nil {
		return nil, nil, err
	}
	name := "larder_" + strings.ToLower(rand.Text()) // behind a pooler, sessions are shared
	unused := strings.Repeat(",int", paramShift)[1:]
	if err := conn.ExecParams(ctx, "PREPARE "+name+"("+unused+") AS "+shifted, nil, nil, nil, nil).Read().Err; err != nil {
		return nil, nil, refusal(err)
	}
	defer func() { err = errors.Join(err, cleanUp(ctx, conn, undo+"; DEALLOCATE "+name)) }()

	if err := queryJSON(ctx, conn, &params, `SELECT to_json(parameter_types::oid[]::int8[]) FROM pg_catalog.pg_prepared_statements WHERE name = $1`, name); err != nil {
		return nil, nil, err
	}
	nulls := strings.Repeat(",NULL", len(params))[1:]
	results, err := conn.Exec(ctx, planSettings+"; EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) EXECUTE "+name+"("+nulls+")").ReadAll()
	if err != nil {
		return nil, nil, refusal(err)
	}
	tree, err = parseTree(results[len(results)-1].Rows[0][0])
	return tree, params[paramShift:], err
}

func shiftParams(sql string) (string, error) {
	var shifted strings.Builder
	copied := 0
	for _, t := range pgtext.Split(sql) {
		if t.Kind != pgtext.Param {
			continue
		}
		n, err := strconv.ParseUint(t.Text, 10, 16)
		if err != nil || n == 0 {
			return "", blind("it has a parameter whose number is out of range")
		}
		fmt.Fprintf(&shifted, "%s$%d", sql[copied:t.Start], n+paramShift)
		copied = t.End
	}
	return shifted.String() + sql[copied:], nil
}

// refusal turns an error that the query's text causes into a reason. The
// server's message may quote a value, so only its code is kept.
func refusal(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && len(e.Code) == 5 && slices.Contains([]string{"0A", "22", "23", "3F", "42", "54"}, e.Code[:2]) {
		return blindf("PostgreSQL cannot plan it without its arguments (SQLSTATE %s)", e.Code)
	}
	return err
}

// cleanUp runs sql even if ctx has just ended, lest the connection go back to its pool changed.
func cleanUp(ctx context.Context, conn *pgconn.PgConn, sql string) error {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
	}
	err := conn.Exec(ctx, sql).Close()
	if err != nil && ctx.Err() != nil && pgconn.SafeToRetry(err) && !conn.IsClosed() {
		return cleanUp(ctx, conn, sql)
	}
	return err
}

// queryJSON runs a query that returns one JSON value.
func queryJSON[T any](ctx context.Context, conn *pgconn.PgConn, into *T, sql string, args ...string) error {
	values := make([][]byte, len(args))
	for i, arg := range args {
		values[i] = []byte(arg)
	}
	result := conn.ExecParams(ctx, sql, values, nil, nil, nil).Read()
	if result.Err != nil || len(result.Rows) == 0 || result.Rows[0][0] == nil {
		return result.Err
	}
	return json.Unmarshal(result.Rows[0][0], into)
}

func majorVersion(conn *pgconn.PgConn) int {
	var major int
	_, _ = fmt.Sscanf(conn.ParameterStatus("server_version"), "%d", &major) // 0 is treated with the most care
	return major
}

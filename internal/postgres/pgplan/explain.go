package pgplan

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/larder-cache/larder/internal/postgres/pgtext"
)

// paramShift is added to the numbers of a query's parameters. Before PostgreSQL
// 17 a plan writes the results of its subqueries as $0, $1 and so on too.
const paramShift = 100

// The plan is never run. These settings give it one form whatever the indexes
// and statistics: every partition, each condition at its scan, and joins that
// state their keys. A partial index would hide its condition. The last three
// have constants written so that they can be read back.
const planSettingsSQL = `SELECT pg_catalog.set_config(name, value, true) FROM (VALUES
	('plan_cache_mode', 'force_generic_plan'), ('enable_partition_pruning', 'off'), ('constraint_exclusion', 'off'),
	('enable_indexscan', 'off'), ('enable_indexonlyscan', 'off'), ('enable_bitmapscan', 'off'),
	('enable_tidscan', 'off'), ('enable_seqscan', 'on'), ('enable_sort', 'on'),
	('enable_nestloop', 'off'), ('enable_mergejoin', 'off'), ('enable_hashjoin', 'on'),
	('enable_partitionwise_join', 'off'), ('enable_partitionwise_aggregate', 'off'),
	('max_parallel_workers_per_gather', '0'),
	('extra_float_digits', '3'), ('DateStyle', 'ISO'), ('IntervalStyle', 'postgres')) settings (name, value)`

// A SQL_ASCII database lets any bytes through, and JSON cannot carry them.
const errNotUTF8 = unfollowable("its text, or a definition that it uses, is not UTF-8")

// explain returns the generic plan of sql, and the types of its parameters and results.
func explain(ctx context.Context, conn Borrowed, sql string) (*node, *pgconn.StatementDescription, error) {
	shifted, params, err := shiftParams(sql)
	if err != nil {
		return nil, nil, err
	}
	name := "larder_" + strings.ToLower(rand.Text()) // behind a pooler, sessions are shared
	unused := strings.Repeat(",int", paramShift)[1:]
	nulls := strings.Repeat(",NULL", paramShift+params)[1:]
	got, err := conn.exchange(ctx, "DEALLOCATE "+name, func(p *pgconn.Pipeline) {
		p.SendQueryParams("PREPARE "+name+"("+unused+") AS "+shifted, nil, nil, nil, nil)
		p.SendPrepare("", sql, nil)
		p.SendQueryParams(planSettingsSQL, nil, nil, nil, nil)
		p.SendQueryParams("EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) EXECUTE "+name+"("+nulls+")", nil, nil, nil, nil)
	})
	if err != nil {
		return nil, nil, blameText(err)
	}
	if !utf8.Valid(got.rows[0][0]) {
		return nil, nil, errNotUTF8
	}
	tree, err := parseTree(got.rows[0][0])
	return tree, got.description, err
}

// shiftParams adds paramShift to the numbers of the parameters, and returns how many there are.
func shiftParams(sql string) (shifted string, params int, err error) {
	var b strings.Builder
	copied := 0
	for _, t := range pgtext.Split(sql) {
		if t.Kind != pgtext.Param {
			continue
		}
		n, err := strconv.ParseUint(t.Text, 10, 16)
		if err != nil || n == 0 {
			return "", 0, unfollowable("it has a parameter whose number is out of range")
		}
		fmt.Fprintf(&b, "%s$%d", sql[copied:t.Start], n+paramShift)
		copied, params = t.End, max(params, int(n))
	}
	return b.String() + sql[copied:], params, nil
}

// blameText turns an error that the query's text causes into a reason. The
// server's message may quote a value, so only its code is kept.
func blameText(err error) error {
	code := sqlState(err)
	if len(code) == 5 && slices.Contains([]string{"0A", "22", "23", "3F", "42", "54"}, code[:2]) {
		return unfollowablef("PostgreSQL cannot plan it without its arguments (SQLSTATE %s)", code)
	}
	return err
}

// queryJSON runs a query that returns one JSON value.
func queryJSON[T any](ctx context.Context, conn Borrowed, into *T, sql string, args ...string) error {
	values := make([][]byte, len(args))
	for i, arg := range args {
		values[i] = []byte(arg)
	}
	rows, err := conn.Query(ctx, sql, values...)
	if err != nil || len(rows) == 0 || rows[0][0] == nil {
		return err
	}
	if !utf8.Valid(rows[0][0]) {
		return errNotUTF8
	}
	return json.Unmarshal(rows[0][0], into)
}

func majorVersion(conn *pgconn.PgConn) int {
	var major int
	_, _ = fmt.Sscanf(conn.ParameterStatus("server_version"), "%d", &major) // 0 is treated with the most care
	return major
}

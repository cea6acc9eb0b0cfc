package main

import (
	"context"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// A server is a PostgreSQL with a workload's sample, which says what work it has done.
type server struct {
	*testserver.Postgres
	scope *testserver.Scope
	ctx   context.Context
	admin *pgx.Conn // to a database that no workload uses
}

const sampleDatabase, labDatabase = "sample", "lab"

func startServer(ctx context.Context, scope *testserver.Scope, w workload) *server {
	// Autovacuum would add its time to whichever contender it happened to meet.
	s := &server{scope: scope, ctx: ctx, Postgres: testserver.StartPostgres(scope, testserver.Logical(
		"shared_preload_libraries=pg_stat_statements", "shared_buffers=128MB", "autovacuum=off", "timezone=UTC")...)}
	var err error
	s.admin, err = pgx.Connect(ctx, s.URL())
	scope.Check(err)
	scope.Cleanup(func() { _ = s.admin.Close(context.Background()) })
	s.exec("CREATE EXTENSION pg_stat_statements")
	s.exec("CREATE DATABASE " + sampleDatabase + " TEMPLATE template0")
	scope.Check(w.setUp(ctx, s.url(sampleDatabase)))
	s.Psql(scope, s.url(sampleDatabase), "VACUUM ANALYZE")
	return s
}

func (s *server) url(database string) string {
	return "postgres://postgres@" + s.Addr() + "/" + database + "?sslmode=disable"
}

func (s *server) exec(text string) {
	_, err := s.admin.Exec(s.ctx, text)
	s.scope.Check(err)
}

// inLab runs work on a new copy of the sample.
func (s *server) inLab(p part, work func(*lab)) {
	s.exec("CREATE DATABASE " + labDatabase + " TEMPLATE " + sampleDatabase)
	p.Database = s.url(labDatabase)
	s.scope.Check(testserver.Within(func(scope *testserver.Scope) { work(&lab{scope, p, s.ctx, s}) }))
	testserver.Eventually(s.scope, "the lab's connections to end", func() bool {
		var left int
		s.scope.Check(s.admin.QueryRow(s.ctx, "SELECT count(*) FROM pg_stat_activity WHERE datname = $1", labDatabase).Scan(&left))
		return left == 0
	})
	s.exec("DROP DATABASE " + labDatabase)
}

// A statement is all the runs of one SQL text, whatever its constants.
type statement struct {
	Text   string
	Calls  int64
	Millis float64 // of execution
}

func (s *server) forgetStatements() { s.exec("SELECT pg_stat_statements_reset()") }

// statements returns those that the lab's database has run, the most frequent first.
func (s *server) statements() []statement {
	found, _ := s.admin.Query(s.ctx, `
		SELECT trim(regexp_replace(query, '\s+', ' ', 'g')), sum(calls)::bigint, sum(total_exec_time)
		FROM pg_stat_statements s JOIN pg_database d ON d.oid = s.dbid WHERE d.datname = $1
		GROUP BY 1 ORDER BY 2 DESC, 1`, labDatabase) // CollectRows returns the error
	statements, err := pgx.CollectRows(found, pgx.RowToStructByPos[statement])
	s.scope.Check(err)
	return statements
}

// processorTime returns what all the server's processes have used, those that have
// ended included. It is zero except on Linux.
func (s *server) processorTime() time.Duration {
	if runtime.GOOS != "linux" {
		return 0
	}
	backend, err := procfs.NewProc(int(s.admin.PgConn().PID()))
	s.scope.Check(err)
	own, err := backend.Stat()
	s.scope.Check(err)
	all, err := procfs.AllProcs()
	s.scope.Check(err)
	postmaster, ticks := own.PPID, 0
	for _, process := range all {
		stat, err := process.Stat() // fails if the process has just ended
		if err == nil && (stat.PID == postmaster || stat.PPID == postmaster) {
			ticks += int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
		}
	}
	return time.Duration(ticks) * 10 * time.Millisecond
}

package testserver

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// Postgres is a PostgreSQL server that trusts every connection.
type Postgres struct {
	tb        testing.TB
	bin       string // directory of the server's programs
	account   account
	port      string
	dir       string
	args      []string
	databases atomic.Int64

	mu   sync.Mutex // protects proc
	proc *Process
}

// StartPostgres starts a server with fsync off and room for 200 connections.
// Each setting, written "name=value", overrides the defaults.
func StartPostgres(tb testing.TB, settings ...string) *Postgres {
	tb.Helper()
	pg := &Postgres{tb: tb, bin: postgresBin(tb), account: serverAccount(tb), port: reservePort(tb), dir: ShortTempDir(tb)}
	pg.args = []string{"-D", pg.dataDir(), "-h", loopback, "-p", pg.port}
	for _, setting := range append([]string{
		"unix_socket_directories=", "fsync=off", "max_connections=200", "shared_buffers=32MB",
	}, settings...) {
		if setting != "-c" { // also accept settings as the command line has them
			pg.args = append(pg.args, "-c", setting)
		}
	}
	pg.createDataDir()
	tb.Cleanup(pg.Kill)
	pg.start()
	return pg
}

func postgresBin(tb testing.TB) string {
	tb.Helper()
	debian, err := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	must(tb, err)
	initdb, err := filepath.EvalSymlinks(findProgram(tb, "postgresql", append([]string{"initdb"}, debian...)...))
	must(tb, err)
	return filepath.Dir(initdb)
}

func (pg *Postgres) dataDir() string { return filepath.Join(pg.dir, "data") }

func (pg *Postgres) start() {
	pg.tb.Helper()
	// SIGQUIT is a crash as far as data and clients can tell. Unlike SIGKILL it
	// takes the backends along and frees the shared memory.
	proc := spawn(pg.tb, pg.account.command(pg.dir, filepath.Join(pg.bin, "postgres"), pg.args...), syscall.SIGQUIT)
	pg.mu.Lock()
	pg.proc = proc
	pg.mu.Unlock()
	proc.await("accept connections", func() bool { return execSQL(pg.URL(), "SELECT 1") == nil })
}

// Addr returns the server's host and port.
func (pg *Postgres) Addr() string { return address(pg.port) }

// URL returns the superuser's URL for the database named postgres.
func (pg *Postgres) URL() string { return pg.databaseURL("postgres") }

func (pg *Postgres) databaseURL(name string) string {
	return "postgres://postgres@" + pg.Addr() + "/" + name + "?sslmode=disable"
}

// NewDatabase creates an empty database and returns its URL. The database
// lasts as long as the server.
func (pg *Postgres) NewDatabase(tb testing.TB) string {
	tb.Helper()
	name := fmt.Sprintf("test_%d", pg.databases.Add(1))
	must(tb, execSQL(pg.URL(), "CREATE DATABASE "+name+" TEMPLATE template0"))
	return pg.databaseURL(name)
}

// Kill stops the server without a checkpoint, so that it next starts with crash
// recovery, and waits until it is gone.
func (pg *Postgres) Kill() {
	pg.mu.Lock()
	proc := pg.proc
	pg.mu.Unlock()
	if proc != nil {
		proc.Kill()
	}
}

// Restart kills the server if it is running, starts it on the same port with
// the same data, and waits until it accepts connections.
func (pg *Postgres) Restart() {
	pg.tb.Helper()
	pg.Kill()
	pg.start()
}

// Psql feeds sql to the psql program and returns the rows it prints, unaligned
// and without headers or a final newline. An SQL error fails the test.
func (pg *Postgres) Psql(tb testing.TB, url, sql string) string {
	tb.Helper()
	cmd := exec.Command(findProgram(tb, "postgresql-client", filepath.Join(pg.bin, "psql"), "psql"),
		"--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set", "ON_ERROR_STOP=1", "--dbname", url)
	cmd.Env = append(cmd.Environ(), "PGCLIENTENCODING=UTF8")
	cmd.Stdin = strings.NewReader(sql)
	psql := StartCommand(tb, cmd)
	if psql.Wait() != 0 {
		tb.Fatalf("psql failed:\n%s", psql.Output())
	}
	return strings.TrimSuffix(psql.Stdout(), "\n")
}

func execSQL(url, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).Close()
}

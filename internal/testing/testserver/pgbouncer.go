package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const pgBouncerConfig = `[databases]
* = host=%[1]s port=%[2]s user=postgres

[pgbouncer]
listen_addr = %[1]s
listen_port = %[3]s
unix_socket_dir =
auth_type = any
admin_users = postgres
pool_mode = transaction
default_pool_size = 5
max_client_conn = 500
; Successive transactions of one client land on different server connections.
server_round_robin = 1
`

// PgBouncer is a connection pooler in transaction mode, with five server
// connections for each database.
type PgBouncer struct {
	addr, backend string
}

// StartPgBouncer starts a pooler in front of every database of pg.
func StartPgBouncer(tb testing.TB, pg *Postgres) *PgBouncer {
	tb.Helper()
	program := findProgram(tb, "pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	port, dir := reservePort(tb), ShortTempDir(tb)
	config := filepath.Join(dir, "pgbouncer.ini")
	must(tb, os.WriteFile(config, fmt.Appendf(nil, pgBouncerConfig, loopback, pg.port, port), 0o600))
	pg.account.own(tb, dir)

	b := &PgBouncer{addr: address(port), backend: pg.Addr()}
	StartCommand(tb, pg.account.command(dir, program, config)).await("accept connections", func() bool {
		return execSQL(b.URL(pg.URL()), "SELECT 1") == nil
	})
	return b
}

// Addr returns the pooler's host and port.
func (b *PgBouncer) Addr() string { return b.addr }

// URL turns the URL of one of the server's databases into its URL through the pooler.
func (b *PgBouncer) URL(databaseURL string) string {
	return strings.Replace(databaseURL, b.backend, b.addr, 1)
}

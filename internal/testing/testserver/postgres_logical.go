package testserver

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Logical returns the settings of a server whose WAL can be followed by many
// tests at once, and then more.
func Logical(more ...string) []string {
	return append([]string{"wal_level=logical", "max_replication_slots=60", "max_wal_senders=60"}, more...)
}

// StartReplica starts a streaming replica of the server, with its settings.
func (pg *Postgres) StartReplica(tb testing.TB) *Postgres {
	tb.Helper()
	replica := &Postgres{tb: tb, bin: pg.bin, account: pg.account, port: reservePort(tb), dir: ShortTempDir(tb)}
	replica.args = append([]string{"-D", replica.dataDir(), "-h", loopback, "-p", replica.port}, pg.args[6:]...)
	replica.account.own(tb, replica.dir)
	run(tb, replica.account.command(replica.dir, filepath.Join(pg.bin, "pg_basebackup"),
		"--dbname", pg.URL(), "--pgdata", replica.dataDir(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"))
	tb.Cleanup(replica.Kill)
	replica.start()
	return replica
}

func run(tb testing.TB, cmd *exec.Cmd) {
	tb.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", filepath.Base(cmd.Path), err, out)
	}
}

// Promote makes a replica a primary, and waits until it accepts writes.
func (pg *Postgres) Promote() {
	pg.tb.Helper()
	must(pg.tb, execSQL(pg.URL(), "SELECT pg_promote()"))
}

// Through returns one of the server's URLs with addr, such as a proxy's, in place of the server's own.
func (pg *Postgres) Through(addr, url string) string { return strings.Replace(url, pg.Addr(), addr, 1) }

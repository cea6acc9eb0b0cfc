package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// pgpoolSettings turn on the query cache, with its invalidation by table.
const pgpoolSettings = `
backend_clustering_mode = 'raw'
backend_hostname0 = '127.0.0.1'
backend_port0 = %[2]s
listen_addresses = '127.0.0.1'
port = %[3]s
pcp_listen_addresses = ''
socket_dir = '%[1]s'
pcp_socket_dir = '%[1]s'
wd_ipc_socket_dir = '%[1]s'
pid_file_name = '%[1]s/pgpool.pid'
logdir = '%[1]s'
pool_passwd = ''
num_init_children = 10
log_min_messages = error
memory_cache_enabled = on
memqcache_oiddir = '%[1]s/oiddir'
`

func startPgpool(l *lab) {
	program, err := exec.LookPath("pgpool")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgpool"); err != nil {
			l.Fatal("pgpool is not installed: install Debian's pgpool2, or leave it out with -only")
		}
	}
	dir, addr := testserver.ShortTempDir(l), testserver.FreeAddr(l)
	_, backendPort, _ := net.SplitHostPort(l.server.Addr())
	_, port, _ := net.SplitHostPort(addr)
	settings, pcp := filepath.Join(dir, "pgpool.conf"), filepath.Join(dir, "pcp.conf")
	l.Check(os.WriteFile(settings, fmt.Appendf(nil, pgpoolSettings, dir, backendPort, port), 0o600))
	l.Check(os.WriteFile(pcp, nil, 0o600))

	pgpool := testserver.StartProcess(l, nil, program, "--dont-detach", "--config-file", settings, "--pcp-file", pcp)
	l.Cleanup(func() {
		// Unlike SIGKILL, this takes its children along and frees its shared memory.
		pgpool.Signal(syscall.SIGINT)
		pgpool.Wait()
	})
	url := l.server.Through(addr, l.Database)
	testserver.Eventually(l, "Pgpool-II to accept connections", func() bool {
		select {
		case <-pgpool.Exited():
			l.Fatalf("Pgpool-II ended:\n%s", pgpool.Output())
		default:
		}
		conn, err := pgx.Connect(l.ctx, url)
		return err == nil && conn.Close(l.ctx) == nil
	})
	// A hit in the simple protocol does not reach the database at all.
	l.Proxy = url + "&default_query_exec_mode=simple_protocol"
}

package testserver

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// initdbArgs ask for small WAL segments because those are quick to copy.
var initdbArgs = []string{"--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--no-sync"}

// createDataDir copies the result of an earlier initdb from the user's cache
// directory, or runs initdb and leaves a copy there.
func (pg *Postgres) createDataDir() {
	pg.tb.Helper()
	initdb := filepath.Join(pg.bin, "initdb")
	template, err := templateDir(initdb)
	if err == nil && exists(template) {
		must(pg.tb, os.CopyFS(pg.dataDir(), os.DirFS(template)))
		must(pg.tb, os.Chmod(pg.dataDir(), 0o700))
		pg.account.own(pg.tb, pg.dir)
		return
	}
	pg.account.own(pg.tb, pg.dir)
	cmd := pg.account.command(pg.dir, initdb, append([]string{"--pgdata", pg.dataDir()}, initdbArgs...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		pg.tb.Fatalf("initdb: %v\n%s", err, out)
	}
	if err == nil {
		// Failure, as when another process got there first, costs only time.
		_ = publish(pg.dataDir(), template)
	}
}

// templateDir names the cached data directory for this build of PostgreSQL.
func templateDir(initdb string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	stat, err := os.Stat(initdb)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(nil, initdb, stat.ModTime().Unix(), initdbArgs))
	return filepath.Join(cache, "larder-test", fmt.Sprintf("postgres-%x", sum[:8])), nil
}

// publish copies a directory so that it appears whole or not at all.
func publish(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(to), "staging-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	if err := os.CopyFS(staging, os.DirFS(from)); err != nil {
		return err
	}
	return os.Rename(staging, to)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// account is who PostgreSQL and PgBouncer run as. Both refuse to run as root.
type account struct {
	credential *syscall.Credential // nil for the current user
}

func serverAccount(tb testing.TB) account {
	tb.Helper()
	if os.Geteuid() != 0 {
		return account{}
	}
	postgres, err := user.Lookup("postgres")
	if err != nil {
		tb.Fatalf("PostgreSQL cannot run as root: create a user named postgres or test as another user: %v", err)
	}
	uid, err := strconv.ParseUint(postgres.Uid, 10, 32)
	must(tb, err)
	gid, err := strconv.ParseUint(postgres.Gid, 10, 32)
	must(tb, err)
	return account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
}

func (a account) command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential}
	return cmd
}

// own gives the account dir and everything in it.
func (a account) own(tb testing.TB, dir string) {
	tb.Helper()
	if a.credential == nil {
		return
	}
	must(tb, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid))
	}))
}

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

// untilKilled is a script that reports that it runs, and goes on running.
const untilKilled = `echo "running $$"; while :; do sleep 0.05; done`

func lockRedis(t *testing.T) (*testserver.Redis, []string) {
	server := testserver.StartRedis(t)
	return server, []string{"REDIS_URL=" + server.URL()}
}

// lockCommand returns `larder lock job` round a shell script. As under cron, it has no terminal.
func lockCommand(t *testing.T, env []string, script string, flags ...string) *exec.Cmd {
	args := append(append([]string{"lock", "job"}, flags...), "--", "sh", "-c", script)
	cmd := exec.Command(larderProgram(t), args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func startLocked(t *testing.T, env []string, script string, flags ...string) *testserver.Process {
	return testserver.StartCommand(t, lockCommand(t, env, script, flags...))
}

// awaitRunning returns the id of the process that runs untilKilled, and sees that it ends with the test.
func awaitRunning(t *testing.T, p *testserver.Process) int {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimPrefix(p.WaitForLine("running "), "running "))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if scriptRuns(pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return pid
}

// scriptRuns reports whether pid is a process that has not ended. An orphan may stay a zombie.
func scriptRuns(pid int) bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ")
}

func awaitLockPolls(t *testing.T, server *testserver.Redis) {
	t.Helper()
	before := server.Calls()["pttl"]
	testserver.Eventually(t, "the waiter to poll", func() bool { return server.Calls()["pttl"] > before+2 })
}

func wantLockExit(t *testing.T, p *testserver.Process, status int, texts ...string) {
	t.Helper()
	got := p.Wait()
	outcome{t, []string{"lock"}, got, p.Stdout(), p.Stderr()}.check(got == status, "status "+strconv.Itoa(status), p.Output(), texts)
}

func TestLockPassesOnInputOutputAndTheExitStatus(t *testing.T) {
	t.Parallel()
	_, env := lockRedis(t)
	cmd := lockCommand(t, env, `cat; echo warning >&2; exit 7`)
	cmd.Stdin = strings.NewReader("input")
	p := testserver.StartCommand(t, cmd)
	if status := p.Wait(); status != 7 || p.Stdout() != "input" || p.Stderr() != "warning\n" {
		t.Errorf("status %d, stdout %q, stderr %q", status, p.Stdout(), p.Stderr())
	}
	wantLockExit(t, startLocked(t, env, `kill -KILL $$`, "--no-wait"), 137)
	runLarder(t, env, "lock", "--no-wait", "job", "--", "echo", "--ttl", "$HOME; *", "--").succeeds("--ttl $HOME; * --\n")
}

func TestLockKeepsASecondCommandOutOnEitherServer(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	_, env := lockRedis(t)
	env = append(env, "DATABASE_URL="+postgres.NewDatabase(t))
	for _, server := range []string{"--postgres=false", "--postgres"} {
		holder := startLocked(t, env, `echo "$LARDER_FENCE" >&2; trap 'exit 3' TERM; `+untilKilled, server)
		awaitRunning(t, holder)
		wantLockExit(t, startLocked(t, env, "exit 9", server, "--no-wait"), 75, `the lock "job" is held`)
		wantLockExit(t, startLocked(t, env, "exit 9", server, "--timeout=2s", "--held-status=42"), 42, "is held")
		silent := startLocked(t, env, "echo ran", server, "--no-wait", "--held-status=0")
		if silent.Wait() != 0 || silent.Output() != "" {
			t.Errorf("status %d, output %q", silent.Wait(), silent.Output())
		}
		wantLockExit(t, startLocked(t, env, "exit 9", server, "--no-wait", "--namespace=other"), 9)

		fence, _, _ := strings.Cut(holder.Stderr(), "\n")
		waiter := startLocked(t, env, `test "$LARDER_FENCE" -gt `+fence, server)
		holder.Signal(syscall.SIGTERM)
		wantLockExit(t, holder, 3)
		wantLockExit(t, waiter, 0)
	}
}

func TestLockWaitsUntilTheLockIsFreeOrASignalComes(t *testing.T) {
	t.Parallel()
	server, env := lockRedis(t)
	holder := startLocked(t, env, `trap 'echo reloaded' USR1; `+untilKilled)
	awaitRunning(t, holder)
	holder.Signal(syscall.SIGUSR1)
	holder.WaitForLine("reloaded")

	impatient := startLocked(t, env, "exit 9")
	awaitLockPolls(t, server)
	impatient.Signal(syscall.SIGTERM)
	wantLockExit(t, impatient, 143)

	patient := startLocked(t, env, "exit 9")
	awaitLockPolls(t, server)
	holder.Signal(syscall.SIGTERM)
	wantLockExit(t, holder, 143)
	wantLockExit(t, patient, 9)
}

func TestLockStopsTheCommandAndItsChildrenWhenTheLockIsLost(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server, env := lockRedis(t)
	// The script obeys SIGTERM, and its child does not.
	p := startLocked(t, append(env, "CHILD=trap '' TERM; "+untilKilled),
		`trap 'echo stopping; exit 0' TERM; sh -c "$CHILD" & wait`, "--ttl=3s", "--kill-after=2s")
	child := awaitRunning(t, p)
	if err := server.Client().FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	wantLockExit(t, p, 76, "stopping", "lock: lost")
	testserver.Eventually(t, "the child to end", func() bool { return !scriptRuns(child) })
}

func TestLockKillsAStubbornCommandWhenRedisFallsSilent(t *testing.T) {
	testserver.SkipIfShort(t)
	t.Parallel()
	server, env := lockRedis(t)
	p := startLocked(t, env, `trap '' TERM; `+untilKilled, "--ttl=3s")
	command := awaitRunning(t, p)
	server.Freeze()
	testserver.Eventually(t, "the command to end", func() bool { return !scriptRuns(command) })
	server.Thaw()
	wantLockExit(t, p, 76, "lock: lost")
}

func TestLockRunsNothingWhenItCannotLock(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	env := []string{"REDIS_URL=redis://:hunter2@" + addr, "DATABASE_URL=postgres://app:hunter2@" + addr + "/shop"}
	for _, server := range []string{"--postgres=false", "--postgres"} {
		o := runLarder(t, env, "lock", "job", server, "--", "echo", "it ran").hides("hunter2").hides("it ran")
		o.check(o.status == 69, "status 69", o.stderr, []string{"did not run"})
	}
	runLarder(t, nil, "lock", "job", "--", "true").fails("REDIS_URL")
	runLarder(t, nil, "lock", "job", "--postgres", "--", "true").fails("DATABASE_URL")
}

func TestLockExplainsBadArguments(t *testing.T) {
	t.Parallel()
	_, env := lockRedis(t)
	for args, want := range map[string]string{
		"job true":                           "then --",
		"job --":                             "then --",
		"-- true":                            "then --",
		"two names -- true":                  "then --",
		"job --ttl=5ms -- true":              "--ttl is 5ms",
		"job --timeout=0 -- true":            "--no-wait",
		"job --kill-after=-1s -- true":       "--kill-after",
		"job --held-status=256 -- true":      "--held-status",
		"job --no-wait --timeout=1s -- true": "no-wait timeout",
	} {
		runLarder(t, env, append([]string{"lock"}, strings.Fields(args)...)...).fails(want)
	}
	runLarder(t, env, "lock", strings.Repeat("n", 1025), "--", "true").fails("1025 bytes")

	plain := filepath.Join(t.TempDir(), "plain")
	if err := os.WriteFile(plain, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	wantLockExit(t, startLarder(t, env, "lock", "job", "--", plain), 126, "permission denied")
	wantLockExit(t, startLarder(t, env, "lock", "job", "--", plain+"-missing"), 127, "plain-missing")
}

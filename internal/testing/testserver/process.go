package testserver

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// forking is held for writing while a child starts, and for reading while a
// socket that the child must not inherit is open.
var forking sync.RWMutex

// Process is a child process whose output is captured.
type Process struct {
	tb     testing.TB
	cmd    *exec.Cmd
	fatal  syscall.Signal // ends the process at once
	exited chan struct{}

	stdout, stderr, both transcript
	linesRead            int // bytes of both that WaitForLine has consumed
}

// StartProcess runs a program with env ("NAME=value") added to the test's
// environment, and kills it when the test ends.
func StartProcess(tb testing.TB, env []string, program string, args ...string) *Process {
	tb.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), env...)
	return StartCommand(tb, cmd)
}

// StartSelf runs the test binary again, as [StartProcess] does. TestMain is
// expected to recognise env and play the child's part.
func StartSelf(tb testing.TB, env []string, args ...string) *Process {
	tb.Helper()
	self, err := os.Executable()
	must(tb, err)
	return StartProcess(tb, env, self, args...)
}

// StartCommand is [StartProcess] for a command that needs its own directory or
// standard input. It replaces the command's Stdout and Stderr.
func StartCommand(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := spawn(tb, cmd, syscall.SIGKILL)
	tb.Cleanup(p.Kill)
	return p
}

// spawn starts cmd and leaves stopping it to the caller.
func spawn(tb testing.TB, cmd *exec.Cmd, fatal syscall.Signal) *Process {
	tb.Helper()
	p := &Process{tb: tb, cmd: cmd, fatal: fatal, exited: make(chan struct{})}
	p.stdout.next, p.stderr.next = &p.both, &p.both
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = 5 * time.Second // a grandchild may keep the pipes open
	// Without this, a child with the race detector sleeps for a second as it exits.
	cmd.Env = append(cmd.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	dieWithParent(cmd.SysProcAttr, fatal)

	started := make(chan error)
	go func() {
		defer close(p.exited)
		// To Linux the parent is the thread that forked, so it must outlive the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		forking.Lock()
		err := cmd.Start()
		forking.Unlock()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	must(tb, <-started)
	return p
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output returns what the process has written so far to both streams.
func (p *Process) Output() string { return p.both.String() }

// Stdout returns what the process has written so far to standard output.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written so far to standard error.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited is closed once the process has ended and its output is complete.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Signal sends sig, and fails the test if the process has already ended.
func (p *Process) Signal(sig os.Signal) {
	p.tb.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.tb.Fatalf("signal %s: %v\n%s", p.name(), err, p.Output())
	}
}

// Kill ends the process, if it is still running, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Signal(p.fatal) // fails only if the process has ended
	<-p.exited
}

// Wait waits up to 30 seconds for the process to end. It returns the exit
// code, which is -1 if a signal ended it.
func (p *Process) Wait() int {
	p.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.tb.Fatalf("timed out waiting for %s to exit\n%s", p.name(), p.Output())
	}
	return p.cmd.ProcessState.ExitCode()
}

// WaitForLine returns the next whole line, on either stream, that contains
// text. Each call resumes after the line that the previous call returned.
func (p *Process) WaitForLine(text string) string {
	p.tb.Helper()
	var found string
	p.await("print "+text, func() bool {
		for line := range strings.Lines(p.Output()[p.linesRead:]) {
			whole, ok := strings.CutSuffix(line, "\n")
			if !ok {
				break
			}
			p.linesRead += len(line)
			if strings.Contains(whole, text) {
				found = whole
				return true
			}
		}
		return false
	})
	return found
}

// await is Eventually that gives up when the process ends, and shows its output.
func (p *Process) await(action string, cond func() bool) {
	p.tb.Helper()
	var ok bool
	poll(func() bool {
		ended := !p.running()
		ok = cond()
		return ok || ended
	})
	if !ok {
		p.tb.Fatalf("%s did not %s (still running: %t)\n%s", p.name(), action, p.running(), p.Output())
	}
}

func (p *Process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

// transcript is a buffer that can be read while it is written.
type transcript struct {
	next *transcript // also receives every write, if set

	mu  sync.Mutex // protects buf
	buf bytes.Buffer
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf.Write(b)
	if t.next != nil {
		return t.next.Write(b)
	}
	return len(b), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.buf.String()
}

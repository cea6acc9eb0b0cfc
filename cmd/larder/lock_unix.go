//go:build unix

package main

import (
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var passedSignals = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// A job is a running command and, unless it shares a terminal, all it has started.
type job struct {
	target      int // for kill(2): a process, or a negated process group
	interactive bool
}

// startJob gives the command a process group, so that stopping a script stops
// its children too. At a terminal it stays in ours: any other would be suspended
// as soon as it read from the keyboard.
func startJob(cmd *exec.Cmd) (job, error) {
	interactive := inForeground()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !interactive}
	dieWithLarder(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return job{}, err
	}
	if interactive {
		return job{target: cmd.Process.Pid, interactive: true}, nil
	}
	return job{target: -cmd.Process.Pid}, nil
}

func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetInt(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}

func (j job) pass(sig os.Signal) {
	if j.interactive && (sig == syscall.SIGINT || sig == syscall.SIGQUIT) {
		return // the terminal has sent it to the command as well
	}
	j.signal(sig.(syscall.Signal))
}

// stop asks the job to end, and kills whatever is left of it after grace.
func (j job) stop(grace time.Duration) {
	j.signal(syscall.SIGTERM)
	for deadline := time.Now().Add(grace); j.signal(0); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			j.signal(syscall.SIGKILL)
			return
		}
	}
}

// signal reports whether any process was there to receive sig.
func (j job) signal(sig syscall.Signal) bool { return syscall.Kill(j.target, sig) == nil }

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/larder-cache/larder/lock"
)

// runLocked runs a command until it ends or the lock is lost, and passes signals
// on to it. The error carries the command's exit status.
func runLocked(held *lock.Lock, command []string, signals <-chan os.Signal, killAfter time.Duration) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), fmt.Sprint("LARDER_FENCE=", held.Fence()))

	// Linux sends the parent-death signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	job, err := startJob(cmd)
	if err != nil {
		return cannotRun(err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	for {
		select {
		case sig := <-signals:
			job.pass(sig)
		case <-held.Context().Done():
			job.stop(killAfter)
			return commandStatus(<-exited)
		case err := <-exited:
			return commandStatus(err)
		}
	}
}

// commandStatus turns the result of a command into the same exit status.
func commandStatus(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return &exitError{status: signalStatus(status.Signal())}
	}
	return &exitError{status: exit.ExitCode()}
}

func signalStatus(sig os.Signal) int { return statusSignalBase + int(sig.(syscall.Signal)) }

func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exitError{statusNoSuchCommand, err}
	}
	return &exitError{statusCannotRun, err}
}

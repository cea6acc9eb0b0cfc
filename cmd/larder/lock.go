package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/lock"
)

// The exit statuses of `larder lock` itself, after sysexits.h and the shell.
const (
	statusLockUnavailable = 69
	statusLockHeld        = 75
	statusLockLost        = 76
	statusCannotRun       = 126
	statusNoSuchCommand   = 127
	statusSignalBase      = 128
)

type lockFlags struct {
	postgres, noWait        bool
	timeout, ttl, killAfter time.Duration
	heldStatus              uint8
}

func newLockCommand(s *settings) *cobra.Command {
	var f lockFlags
	cmd := &cobra.Command{
		Use:   "lock NAME [flags] -- COMMAND [ARG...]",
		Short: "Run a command under a lock",
		Long: `Wait for the lock NAME, run a command, and unlock when it ends.

The command gets the fencing number in LARDER_FENCE, and the signals sent to
larder. If the lock is lost it gets SIGTERM, and then SIGKILL.

The exit status is the command's, or 128 plus the signal that ended it, or:

  69        Redis or PostgreSQL failed, and the command did not run
  75        the lock was held, and the command did not run
  76        the lock was lost
  126, 127  the command could not be run, or was not found`,
		Example: "  larder lock nightly-report --no-wait -- ./report --all",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 || args[0] == "" {
				return errors.New("give the lock's name, then --, then the command, as in: larder lock backup -- ./backup.sh")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case f.timeout <= 0 && cmd.Flags().Changed("timeout"):
				return fmt.Errorf("--timeout is %v; leave it out to wait for ever, or pass --no-wait", f.timeout)
			case f.ttl < time.Second || f.ttl > time.Hour:
				return fmt.Errorf("--ttl is %v; it must be from 1s to 1h", f.ttl)
			case f.killAfter < 0:
				return fmt.Errorf("--kill-after is %v; it cannot be negative", f.killAfter)
			}
			if _, err := exec.LookPath(args[1]); err != nil { // before a long wait
				return cannotRun(err)
			}
			locker, closeLocker, err := f.open(cmd.Context(), s)
			if err != nil {
				return err
			}
			defer closeLocker()
			return f.run(cmd, locker, args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.postgres, "postgres", false, "use a PostgreSQL advisory lock at DATABASE_URL instead of Redis")
	flags.BoolVar(&f.noWait, "no-wait", false, "give up at once if the lock is held")
	flags.DurationVar(&f.timeout, "timeout", 0, "give up after waiting this long for the lock (default: never)")
	flags.Uint8Var(&f.heldStatus, "held-status", statusLockHeld, "exit `STATUS` on giving up; 0 also prints nothing")
	flags.DurationVar(&f.ttl, "ttl", 30*time.Second, "how long the lock outlives a dead holder; not a limit on the command")
	flags.DurationVar(&f.killAfter, "kill-after", 0, "time from SIGTERM to SIGKILL once the lock is lost (default: a tenth of --ttl)")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "timeout")
	return cmd
}

func (f lockFlags) open(ctx context.Context, s *settings) (locker *lock.Locker, closeLocker func(), err error) {
	if !f.postgres {
		client, err := s.openClient()
		if err != nil {
			return nil, nil, err
		}
		locker, err = lock.New(client, lock.Config{TTL: f.ttl})
		return locker, func() { closeClient(client) }, err
	}
	config, err := s.config()
	if err != nil {
		return nil, nil, err
	}
	client, err := larder.Open("", config)
	if err != nil {
		return nil, nil, err
	}
	pool, err := s.openPool(ctx)
	if err != nil {
		return nil, nil, err
	}
	locker, err = lock.NewPostgres(client, pool, lock.Config{TTL: f.ttl})
	return locker, func() { pool.Close(); closeClient(client) }, err
}

func (f lockFlags) run(cmd *cobra.Command, locker *lock.Locker, name string, command []string) error {
	signals := make(chan os.Signal, len(passedSignals))
	for _, sig := range passedSignals {
		if !signal.Ignored(sig) { // as under nohup, which the command should inherit
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	held, err := f.acquire(cmd.Context(), locker, name, signals)
	if err != nil {
		return err
	}
	result := runLocked(held, command, signals, cmp.Or(f.killAfter, f.ttl/10))
	if err := held.Unlock(cmd.Context()); errors.Is(err, lock.ErrLost) {
		return &exitError{statusLockLost, fmt.Errorf("%w\nthe command may not have finished, and may have overlapped with another", err)}
	} else if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), errorText(fmt.Errorf("%w; the lock will expire within %v", err, f.ttl)))
	}
	return result
}

// acquire takes the lock, unless a signal comes first.
func (f lockFlags) acquire(ctx context.Context, locker *lock.Locker, name string, signals <-chan os.Signal) (*lock.Lock, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if f.timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	take := locker.Lock
	if f.noWait {
		take = locker.TryLock
	}
	var held *lock.Lock
	done := make(chan error)
	go func() {
		var err error
		held, err = take(ctx, name)
		done <- err
	}()

	select {
	case sig := <-signals:
		cancel()
		if <-done == nil {
			_ = held.Unlock(ctx) // the lock frees itself if this fails
		}
		return nil, &exitError{status: signalStatus(sig)}
	case err := <-done:
		switch {
		case err == nil, errors.Is(err, larder.ErrLimit):
			return held, err
		case !errors.Is(err, lock.ErrHeld):
			return nil, &exitError{statusLockUnavailable, fmt.Errorf("%w\nthe command did not run; check the server and its URL", err)}
		case f.heldStatus == 0:
			return nil, &exitError{}
		default:
			return nil, &exitError{int(f.heldStatus), fmt.Errorf("the lock %q is held; the command did not run", name)}
		}
	}
}

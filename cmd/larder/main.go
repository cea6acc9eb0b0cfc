// Command larder operates Larder caches: it installs and relays the PostgreSQL
// outbox, and inspects what is in Redis. Run "larder help" for the commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	// go-redis would repeat on stderr the errors that commands already report.
	logging.Disable()

	err := newRootCommand().Execute()
	if err == nil {
		return
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok {
		exit = &exitError{status: 1, err: err}
	}
	if exit.err != nil {
		fmt.Fprintln(os.Stderr, errorText(err))
	}
	os.Exit(exit.status)
}

// An exitError ends the program with a status of its own. If err is nil, nothing is printed.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// untilSignal returns a context that ends on SIGINT or SIGTERM, for commands that
// run until they are stopped. A second signal ends the program at once.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

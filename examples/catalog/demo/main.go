// Command demo runs two instances of the shop on a PostgreSQL and a Redis that it
// starts. It sends them the same requests without Larder and with it, prints what it
// measured, and fails if a read is outdated.
//
// With -follow, it changes rows with plain SQL and shows the cached pages following.
//
// Everything listens on loopback and is gone when it ends, whatever the environment says.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func main() {
	follow := flag.Bool("follow", false, "show cached pages following plain SQL")
	stay := flag.Bool("stay", false, "with -follow, keep the instances up for a browser until interrupted")
	flag.Parse()
	if flag.NArg() > 0 || *stay && !*follow {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := testserver.Within(func(s *testserver.Scope) {
		d := newDemo(ctx, s, os.Stdout)
		if *follow {
			d.follow(*stay)
		} else {
			d.compare(workload{products: 2000, workers: 4, requests: 30_000})
		}
	})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

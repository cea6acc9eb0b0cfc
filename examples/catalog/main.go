// Command catalog is a shop whose pages Larder caches.
//
// With DATABASE_URL and REDIS_URL, any number of instances may run. With neither, it
// starts a temporary PostgreSQL and caches in the process.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/catalog/shop"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

const (
	namespace      = "catalog"
	sampleProducts = 60
	shutdownTime   = 10 * time.Second
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "the `host:port` to listen on")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "catalog: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if err := run(*addr, os.Getenv("DATABASE_URL"), os.Getenv("REDIS_URL")); err != nil {
		fmt.Fprintln(os.Stderr, "catalog:", err)
		os.Exit(1)
	}
}

func run(addr, databaseURL, redisURL string) error {
	switch {
	case databaseURL != "" && redisURL != "":
		return serve(addr, databaseURL, redisURL)
	case databaseURL == "" && redisURL == "":
		return testserver.Within(func(s *testserver.Scope) {
			s.Check(serve(addr, testserver.StartPostgres(s, testserver.Logical()...).URL(), ""))
		})
	default:
		return errors.New("set both DATABASE_URL and REDIS_URL, or neither")
	}
}

func serve(addr, databaseURL, redisURL string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	defer listener.Close()

	client, err := larder.Open(redisURL, larder.Config{Namespace: namespace})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shutDown(client.Close)) }()

	if err := shop.SetUp(ctx, databaseURL, sampleProducts); err != nil {
		return err
	}
	db, err := shop.Open(ctx, client, databaseURL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	catalog, err := shop.New(client, db)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shutDown(catalog.Close)) }()

	handler, err := monitored(catalog.Routes(), client)
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	server := &http.Server{Handler: handler, ReadTimeout: 5 * time.Second}
	group.Go(func() error {
		slog.Info("listening on http://" + listener.Addr().String())
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		return shutDown(server.Shutdown)
	})
	return group.Wait()
}

// shutDown gives one part of the service a limited time to finish its work.
func shutDown(stop func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTime)
	defer cancel()
	return stop(ctx)
}

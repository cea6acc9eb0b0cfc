package main

import (
	"context"
	"database/sql"
	"net/http"
	"time"

	"github.com/larder-cache/larder/bench/links"
	"github.com/larder-cache/larder/examples/catalog/shop"
)

// A workload is an application, its sample data and a trace of its requests.
type workload struct {
	flag, name string
	steps      int // in a whole run
	trace      func(steps int, seed uint64) []step
	setUp      func(ctx context.Context, url string) error
	routes     func(db *sql.DB, now func() time.Time) http.Handler
}

var workloads = []workload{
	{"links", "The link aggregator", 40_000, linksTrace, links.SetUp, links.Routes},
	{
		"shop", "The shop", 80_000, shopTrace,
		func(ctx context.Context, url string) error { return shop.SetUp(ctx, url, products) },
		func(db *sql.DB, _ func() time.Time) http.Handler { return shop.NewDB(db).Routes() },
	},
}

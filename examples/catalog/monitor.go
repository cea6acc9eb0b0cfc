package main

import (
	"context"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/larderprom"
	"github.com/larder-cache/larder/outbox"
)

// monitored adds /status and /metrics to mux, and measures each of its routes.
// pool is nil on SQLite.
func monitored(mux *http.ServeMux, client *larder.Client, pool *pgxpool.Pool) (http.Handler, error) {
	backlogs := larderprom.Config{WriteBehind: true}
	if pool != nil {
		backlogs.Outbox = func(ctx context.Context) (int64, time.Duration, error) {
			backlog, err := outbox.ReadBacklog(ctx, pool, namespace)
			return backlog.Rows, backlog.Oldest, err
		}
	}
	collector, err := larderprom.NewCollector(client, backlogs)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	monitor, err := larderhttp.New(client, larderhttp.Config{})
	if err != nil {
		return nil, err
	}
	mux.Handle("GET /status", monitor.StatusPage())
	return monitor.Middleware(mux), nil
}

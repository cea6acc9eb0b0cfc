package larderprom_test

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderprom"
	"github.com/larder-cache/larder/outbox"
)

func ExampleNewCollector() {
	client, err := larder.Open("", larder.Config{Namespace: "shop"})
	if err != nil {
		panic(err)
	}
	defer client.Close(context.Background())
	registry := prometheus.NewRegistry()

	collector, err := larderprom.NewCollector(client, larderprom.Config{})
	if err != nil {
		panic(err)
	}
	registry.MustRegister(collector)

	families, err := registry.Gather()
	fmt.Println(families[0].GetName(), families[0].Metric[0].Gauge.GetValue(), err)
	// Output: larder_breaker_open 0 <nil>
}

func withBacklogs(client *larder.Client, pool *pgxpool.Pool) (prometheus.Collector, error) {
	return larderprom.NewCollector(client, larderprom.Config{
		WriteBehind: true,
		Outbox: func(ctx context.Context) (int64, time.Duration, error) {
			backlog, err := outbox.ReadBacklog(ctx, pool, "shop")
			return backlog.Rows, backlog.Oldest, err
		},
	})
}

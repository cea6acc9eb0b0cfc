package outbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/outbox"
)

func Example() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()
	client, err := larder.Open(os.Getenv("REDIS_URL"), larder.Config{Namespace: "shop"})
	if err != nil {
		log.Print(err)
		return
	}
	defer client.Close(context.Background())

	if err := relayProducts(ctx, client, pool); err != nil {
		log.Print(err)
	}
}

// relayProducts invalidates every change to a product until ctx ends.
func relayProducts(ctx context.Context, client *larder.Client, pool *pgxpool.Pool) error {
	err := outbox.Install(ctx, pool, "shop", outbox.Trigger{
		Table: "products",
		Cache: "product",
		Key:   []string{"id"},
		Tags:  []outbox.Tag{{Name: "category", Columns: []string{"category_id"}}},
	})
	if err != nil {
		return err
	}
	relay, err := outbox.NewRelay(client, pool, outbox.RelayConfig{})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

func ExampleTransact() {
	var (
		client *larder.Client
		pool   *pgxpool.Pool
		prices *larder.Cache[int64, int]
	)
	setPrice := func(ctx context.Context, id int64, price int) error {
		return outbox.Transact(ctx, client, pool, func(tx pgx.Tx) ([]larder.Ref, error) {
			_, err := tx.Exec(ctx, "UPDATE products SET price = $2 WHERE id = $1", id, price)
			return []larder.Ref{prices.Ref(id)}, err
		})
	}
	if err := setPrice(context.Background(), 42, 1999); err != nil {
		log.Print(err)
	}
}

func ExampleReadBacklog() {
	var pool *pgxpool.Pool

	backlog, err := outbox.ReadBacklog(context.Background(), pool, "shop")
	if err != nil {
		log.Print(err)
	} else if backlog.Oldest > 5*time.Second {
		fmt.Println("the relay is behind by", backlog.Rows, "rows")
	}
}

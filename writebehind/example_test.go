package writebehind_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/writebehind"
)

const schema = `
CREATE TABLE views (product bigint PRIMARY KEY, n bigint NOT NULL, seq bigint NOT NULL);
CREATE TABLE carts (customer bigint PRIMARY KEY, items text, seq bigint NOT NULL);`

// shop has loaders and sinks for PostgreSQL.
type shop struct{ db *pgxpool.Pool }

func (s shop) loadViews(ctx context.Context, product int64) (total writebehind.Total, err error) {
	err = s.db.QueryRow(ctx, `SELECT n, seq FROM views WHERE product = $1`, product).Scan(&total.N, &total.Seq)
	if errors.Is(err, pgx.ErrNoRows) {
		err = larder.ErrNotFound
	}
	return total, err
}

func (s shop) saveViews(ctx context.Context, batch []writebehind.Delta[int64]) error {
	var products, amounts, seqs []int64
	for _, d := range batch {
		products, amounts, seqs = append(products, d.Key), append(amounts, d.N), append(seqs, d.Seq)
	}
	_, err := s.db.Exec(ctx, `
		INSERT INTO views (product, n, seq)
		SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[])
		ON CONFLICT (product) DO UPDATE SET n = views.n + excluded.n, seq = excluded.seq
		WHERE views.seq < excluded.seq`, products, amounts, seqs)
	return err
}

func (s shop) loadCart(ctx context.Context, customer int64) (items string, err error) {
	err = s.db.QueryRow(ctx, `SELECT items FROM carts WHERE customer = $1 AND items IS NOT NULL`, customer).Scan(&items)
	if errors.Is(err, pgx.ErrNoRows) {
		err = larder.ErrNotFound
	}
	return items, err
}

func (s shop) saveCarts(ctx context.Context, batch []writebehind.Write[int64, string]) error {
	var customers, seqs []int64
	items := make([]*string, len(batch)) // NULL for a deleted cart, whose row keeps its seq
	for i, w := range batch {
		if customers, seqs = append(customers, w.Key), append(seqs, w.Seq); !w.Deleted {
			items[i] = &w.Value
		}
	}
	_, err := s.db.Exec(ctx, `
		INSERT INTO carts (customer, items, seq)
		SELECT * FROM unnest($1::bigint[], $2::text[], $3::bigint[])
		ON CONFLICT (customer) DO UPDATE SET items = excluded.items, seq = excluded.seq
		WHERE carts.seq < excluded.seq`, customers, items, seqs)
	return err
}

func ExampleNewCounter() {
	ctx := context.Background()
	client, err := larder.Open("", larder.Config{}) // with a Redis URL, the journal is durable
	if err != nil {
		log.Panic(err)
	}
	defer client.Close(ctx)

	load := func(context.Context, int64) (writebehind.Total, error) { return writebehind.Total{N: 100}, nil }
	sink := func(_ context.Context, batch []writebehind.Delta[int64]) error {
		fmt.Println("the sink adds", batch[0].N, "to product", batch[0].Key)
		return nil
	}

	views, err := writebehind.NewCounter(client, "views", load, sink, writebehind.Options[int64, writebehind.Total]{})
	if err != nil {
		log.Panic(err)
	}
	defer views.Close(ctx) // flushes, so it comes before the client's Close

	for range 3 {
		if err := views.Add(ctx, 42, 1); err != nil {
			log.Panic(err)
		}
	}
	fmt.Println(views.Get(ctx, 42))
	// Output:
	// 103 <nil>
	// the sink adds 3 to product 42
}

func ExampleNew() {
	ctx := context.Background()
	client, err := larder.Open("", larder.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer client.Close(ctx)

	load := func(context.Context, int64) (string, error) { return "", larder.ErrNotFound }
	sink := func(_ context.Context, batch []writebehind.Write[int64, string]) error {
		fmt.Println("the sink saves", batch[0].Value)
		return nil
	}

	carts, err := writebehind.New(client, "cart", load, sink, writebehind.Options[int64, string]{Strict: true})
	if err != nil {
		log.Panic(err)
	}
	defer carts.Close(ctx)

	if err := errors.Join(carts.Put(ctx, 7, "a lamp"), carts.Put(ctx, 7, "a lamp, a desk")); err != nil {
		log.Panic(err)
	}
	fmt.Println(carts.Get(ctx, 7))
	// Output:
	// a lamp, a desk <nil>
	// the sink saves a lamp, a desk
}

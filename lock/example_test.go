package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/lock"
)

func ExampleLocker_Do() {
	ctx := context.Background()
	client, err := larder.Open("", larder.Config{Namespace: "shop"}) // or a Redis URL
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)

	locker, err := lock.New(client, lock.Config{})
	if err != nil {
		log.Print(err)
		return
	}
	err = locker.Do(ctx, "reindex", func(ctx context.Context, fence int64) error {
		fmt.Println("no one else is reindexing")
		return reindex(ctx, fence) // stops when ctx is cancelled
	})
	fmt.Println("error:", err)
	// Output:
	// no one else is reindexing
	// reindexing
	// error: <nil>
}

func ExampleLocker_TryLock() {
	ctx := context.Background()
	client, err := larder.Open("", larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	locker, err := lock.New(client, lock.Config{})
	if err != nil {
		log.Print(err)
		return
	}

	reindexUnlessRunning := func() error {
		held, err := locker.TryLock(ctx, "reindex")
		if errors.Is(err, lock.ErrHeld) {
			return nil // someone else is doing it
		}
		if err != nil {
			return err
		}
		err = reindex(held.Context(), held.Fence())
		return errors.Join(err, held.Unlock(ctx))
	}
	fmt.Println("error:", reindexUnlessRunning())
	// Output:
	// reindexing
	// error: <nil>
}

func ExampleNewPostgres() {
	ctx := context.Background()
	client, err := larder.Open("", larder.Config{Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(ctx)
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()

	locker, err := lock.NewPostgres(client, pool, lock.Config{})
	if err != nil {
		log.Print(err)
		return
	}
	err = locker.Do(ctx, "report:42", func(ctx context.Context, fence int64) error {
		return saveReport(ctx, pool, 42, "all is well", fence)
	})
	fmt.Println("error:", err)
}

func reindex(ctx context.Context, _ int64) error {
	fmt.Println("reindexing")
	return ctx.Err()
}

const reportsTable = `CREATE TABLE reports (id bigint PRIMARY KEY, body text NOT NULL, fence bigint NOT NULL)`

var errFenced = errors.New("a later holder of the lock has written this report")

// saveReport writes a report unless a later holder already has.
func saveReport(ctx context.Context, db *pgxpool.Pool, id int64, body string, fence int64) error {
	tag, err := db.Exec(ctx, `
		INSERT INTO reports (id, body, fence) VALUES ($1, $2, $3)
		ON CONFLICT (id) DO UPDATE SET body = excluded.body, fence = excluded.fence
		WHERE reports.fence <= excluded.fence`, id, body, fence)
	if err == nil && tag.RowsAffected() == 0 {
		return errFenced
	}
	return err
}

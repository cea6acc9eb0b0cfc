package gormtx

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/outbox"
)

type product struct {
	ID, Price int

	afterSave func(context.Context) error
}

func (p *product) AfterSave(tx *gorm.DB) error {
	if p.afterSave == nil {
		return nil
	}
	return p.afterSave(tx.Statement.Context)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWithGORM(t *testing.T) {
	url, redis := testserver.StartPostgres(t).URL(), testserver.StartRedis(t)
	db, err := gorm.Open(postgres.Open(url), &gorm.Config{PrepareStmt: true})
	must(t, err)
	pool, err := db.DB()
	must(t, err)
	defer pool.Close()
	must(t, errors.Join(db.AutoMigrate(&product{}), ScopeHooks(db)))

	instance := func() (*larder.Client, *larder.Cache[int, int]) {
		client, err := larder.Open(redis.URL(), larder.Config{Namespace: "shop", MaxLag: time.Minute, Timeout: time.Minute})
		must(t, err)
		t.Cleanup(func() { client.Close(context.Background()) })
		prices, err := larder.New(client, "price", func(ctx context.Context, id int) (int, error) {
			var p product
			err := DB(ctx, db).First(&p, id).Error
			return p.Price, err
		}, larder.Options[int, int]{})
		must(t, err)
		return client, prices
	}
	client, prices := instance()
	otherClient, other := instance()
	want := func(ctx context.Context, t *testing.T, cache *larder.Cache[int, int], id, price int) {
		t.Helper()
		must(t, otherClient.Sync(ctx))
		if got, err := cache.Get(ctx, id); err != nil || got != price {
			t.Fatalf("the price is %d, %v; want %d", got, err, price)
		}
	}
	must(t, db.Create([]product{{ID: 1, Price: 10}, {ID: 2, Price: 10}, {ID: 3, Price: 10}}).Error)

	t.Run("a hook's Invalidate waits for the commit", func(t *testing.T) {
		must(t, db.WithContext(t.Context()).Save(&product{ID: 1, Price: 20, afterSave: func(ctx context.Context) error {
			err := prices.Invalidate(ctx, 1)
			want(t.Context(), t, other, 1, 10) // a reader between the hook and the commit
			return err
		}}).Error)
		want(t.Context(), t, other, 1, 20)
	})

	for id, failure := range map[int]error{2: nil, 3: errors.New("rolled back")} {
		t.Run("a transaction in the context shares nothing before its commit", func(t *testing.T) {
			err := Transaction(t.Context(), db, func(ctx context.Context) error {
				must(t, Transaction(ctx, db, func(ctx context.Context) error {
					_, err := prices.Write(ctx, id, func(ctx context.Context) (int, error) {
						return 20, DB(ctx, db).Save(&product{ID: id, Price: 20}).Error
					})
					return err
				}))
				want(ctx, t, prices, id, 20)
				want(t.Context(), t, other, id, 10)
				return failure
			})
			price := 20
			if failure != nil {
				price = 10
			}
			if !errors.Is(err, failure) {
				t.Fatalf("got %v, want %v", err, failure)
			}
			want(t.Context(), t, prices, id, price)
			want(t.Context(), t, other, id, price)
		})
	}

	t.Run("the outbox takes a transaction with prepared statements", func(t *testing.T) {
		ctx := t.Context()
		conn, err := pgx.Connect(ctx, url)
		must(t, err)
		defer conn.Close(ctx)
		must(t, outbox.Install(ctx, conn, "shop"))
		must(t, db.Transaction(func(tx *gorm.DB) error {
			return outbox.EnqueueExec(ctx, client, tx.Statement.ConnPool, prices.Ref(1))
		}))
		if backlog, err := outbox.ReadBacklog(ctx, conn, "shop"); err != nil || backlog.Rows != 1 {
			t.Errorf("the backlog is %+v, %v", backlog, err)
		}
	})
}

package compat_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/compat/sqlc/onpgx"
	"github.com/larder-cache/larder/examples/compat/sqlc/onsql"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// A bookshop has both cached handles on a database that was empty when Larder was installed.
type bookshop struct {
	t    *testing.T
	db   *sql.DB
	pool *larderpg.Pool
	sent atomic.Int64 // queries that reached the server
}

func (b *bookshop) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	b.sent.Add(1)
	return ctx
}

func (*bookshop) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (b *bookshop) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func newBookshop(t *testing.T, url string) *bookshop {
	b, ctx := &bookshop{t: t}, t.Context()
	admin, err := pgx.Connect(ctx, url)
	b.must(err)
	defer admin.Close(ctx)
	b.must(larderpg.Install(ctx, admin, larderpg.InstallOptions{}))
	client, err := larder.Open("", larder.Config{Namespace: "books", Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	b.must(err)
	t.Cleanup(func() { client.Close(context.Background()) })
	tracker, err := larderpg.Open(ctx, client, url, larderpg.Config{CommitLag: time.Minute})
	b.must(err)
	config, err := pgxpool.ParseConfig(url)
	b.must(err)
	config.ConnConfig.Tracer = b
	b.db = tracker.OpenDB(config.ConnConfig)
	t.Cleanup(func() { b.db.Close() })
	b.pool, err = tracker.NewPool(ctx, config)
	b.must(err)
	t.Cleanup(b.pool.Close)

	schema, err := os.ReadFile("sqlc/schema.sql")
	b.must(err)
	b.migrate(fstest.MapFS{"1_schema.sql": {Data: schema}})
	return b
}

// migrate runs goose several times, as each instance would when it starts.
func (b *bookshop) migrate(files fstest.MapFS) {
	for range 4 {
		migrator, err := goose.NewProvider(goose.DialectPostgres, b.db, files)
		b.must(err)
		_, err = migrator.Up(b.t.Context())
		b.must(err)
	}
}

// expectCached checks that read becomes a hit, and that it sees each rename at once.
func (b *bookshop) expectCached(read func() (string, error), rename func(string) error) {
	b.t.Helper()
	for i := range 3 {
		want := fmt.Sprint("name ", i)
		b.must(rename(want))
		testserver.Eventually(b.t, "the read to be a hit", func() bool {
			before := b.sent.Load()
			if got, err := read(); got != want || err != nil {
				b.t.Fatalf("got %q, %v; want %q", got, err, want)
			}
			return b.sent.Load() == before
		})
	}
}

func TestLibrariesOnACachedHandle(t *testing.T) {
	server := testserver.StartPostgres(t, testserver.Logical()...)
	for name, test := range map[string]func(context.Context, *bookshop){
		"sqlc on pgx": sqlcOnPgx, "sqlc on database/sql": sqlcOnSQL, "GORM": onGORM, "sqlx": onSqlx, "bun": onBun, "goose": onGoose,
	} {
		t.Run(name, func(t *testing.T) { test(t.Context(), newBookshop(t, server.NewDatabase(t))) })
	}
}

func sqlcOnPgx(ctx context.Context, b *bookshop) {
	q := onpgx.New(b.pool)
	rename := func(name string) error {
		_, err := q.RenameAuthor(ctx, onpgx.RenameAuthorParams{ID: 1, Name: name})
		return err
	}
	b.expectCached(func() (string, error) {
		if _, err := q.GetAuthor(ctx, 9); !errors.Is(err, pgx.ErrNoRows) {
			return "", fmt.Errorf("for no row: %w", err)
		}
		author, err := q.GetAuthor(ctx, 1)
		return author.Name, err
	}, rename)
	b.expectCached(func() (string, error) {
		books, err := q.ListBooks(ctx, onpgx.ListBooksParams{Status: onpgx.StatusPublished, Count: 10})
		b.must(err)
		return books[0].Name, nil
	}, rename)
}

func sqlcOnSQL(ctx context.Context, b *bookshop) {
	q, err := onsql.Prepare(ctx, b.db)
	b.must(err)
	defer q.Close()
	b.expectCached(func() (string, error) {
		books, err := q.ListBooks(ctx, onsql.ListBooksParams{Status: onsql.StatusPublished, Count: 10})
		b.must(err)
		return books[0].Name, nil
	}, func(name string) error {
		tx, err := b.db.BeginTx(ctx, nil)
		b.must(err)
		_, err = q.WithTx(tx).RenameAuthor(ctx, onsql.RenameAuthorParams{ID: 1, Name: name})
		return errors.Join(err, tx.Commit())
	})
}

type Shelf struct {
	gorm.Model
	Name  string
	Items []Item
}

type Item struct {
	ID      uint
	ShelfID uint
	Label   string
}

func onGORM(_ context.Context, b *bookshop) {
	for _, prepare := range []bool{false, true} {
		db, err := gorm.Open(postgres.New(postgres.Config{Conn: b.db}), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
		b.must(err)
		for range 3 {
			b.must(db.AutoMigrate(&Shelf{}, &Item{}))
		}
		shelf := Shelf{Name: "top", Items: []Item{{Label: "new"}}}
		b.must(db.Create(&shelf).Error)
		b.expectCached(func() (string, error) {
			var found Shelf
			b.must(db.Preload("Items").First(&found, shelf.ID).Error)
			return found.Items[0].Label, nil
		}, func(name string) error { return db.Model(&shelf.Items[0]).Update("label", name).Error })
		b.must(db.Delete(&shelf).Error)
		if err := db.First(&Shelf{}, shelf.ID).Error; !errors.Is(err, gorm.ErrRecordNotFound) {
			b.t.Errorf("after a soft delete: %v", err)
		}
	}
}

func onSqlx(_ context.Context, b *bookshop) {
	db := sqlx.NewDb(b.db, "pgx")
	b.expectCached(func() (string, error) {
		var authors []struct {
			Name string
			Bio  sql.NullString
		}
		query, args, err := sqlx.In("SELECT name, bio FROM authors WHERE id IN (?) ORDER BY id", []int{1, 2})
		b.must(err)
		b.must(db.Select(&authors, db.Rebind(query), args...))
		return authors[0].Name, nil
	}, func(name string) error {
		_, err := db.NamedExec("UPDATE authors SET name = :name WHERE id = 1", map[string]any{"name": name})
		return err
	})
}

type Author struct {
	ID        int64 `bun:",pk"`
	Name      string
	CreatedAt time.Time
}

func onBun(ctx context.Context, b *bookshop) {
	db := bun.NewDB(b.db, pgdialect.New())
	b.expectCached(func() (string, error) {
		var author Author
		err := db.NewSelect().Model(&author).Where("id = ?", 1).Scan(ctx)
		return author.Name, err
	}, func(name string) error {
		_, err := db.NewUpdate().Model(&Author{ID: 1, Name: name}).Column("name").WherePK().Exec(ctx)
		return err
	})
}

func onGoose(ctx context.Context, b *bookshop) {
	files := fstest.MapFS{"1_schema.sql": {Data: []byte("-- +goose Up\n")}}
	b.expectCached(func() (name string, err error) {
		err = b.db.QueryRowContext(ctx, "SELECT name FROM authors WHERE id = 1").Scan(&name)
		return name, err
	}, func(name string) error {
		files[fmt.Sprint(len(files)+1, "_rename.sql")] = &fstest.MapFile{Data: fmt.Appendf(nil,
			"-- +goose Up\nALTER TABLE authors RENAME name TO old%d;\nALTER TABLE authors ADD name text DEFAULT '%s';", len(files), name)}
		b.migrate(files)
		return nil
	})
}

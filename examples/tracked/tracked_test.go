package tracked

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

func TestGORMsReadsAndWritesAreTracked(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	closeLater := func(db *gorm.DB) {
		pool, err := db.DB()
		must(err)
		t.Cleanup(func() { pool.Close() })
	}
	ctx, url := t.Context(), testserver.StartPostgres(t, testserver.Logical()...).URL()
	migrator, err := gorm.Open(postgres.Open(url))
	must(err)
	closeLater(migrator)
	must(migrator.AutoMigrate(&Author{}, &Article{}, &Comment{}))
	conn, err := pgx.Connect(ctx, url)
	must(err)
	defer conn.Close(ctx)
	must(larderpg.Install(ctx, conn, larderpg.InstallOptions{}))

	client, err := larder.Open("", larder.Config{Namespace: "blog"})
	must(err)
	defer client.Close(context.Background())
	tracker, err := larderpg.Open(ctx, client, url, larderpg.Config{CommitLag: time.Minute})
	must(err)
	defer tracker.Close(context.Background())
	must(tracker.Sync(ctx))
	db, err := Open(tracker, url)
	must(err)
	closeLater(db)
	articles, err := NewArticles(client, db)
	must(err)

	mine, other := Article{Slug: "mine", Title: "Jam", Author: Author{Name: "Ann"}}, Article{Slug: "other", Author: Author{Name: "Bo"}}
	var loads int64
	for _, step := range []struct {
		write func() *gorm.DB
		want  string
		loads int64
	}{
		{func() *gorm.DB { return db.Create(&other) }, "absent", 1},
		{func() *gorm.DB { return db.Create(&mine) }, "Jam by Ann, 0", 1},
		{func() *gorm.DB { return db.Model(&other).Update("title", "Tea") }, "Jam by Ann, 0", 0},
		{func() *gorm.DB { return db.Model(&other.Author).Update("name", "Cy") }, "Jam by Ann, 0", 0},
		{func() *gorm.DB { return db.Create(&Comment{ArticleID: other.ID}) }, "Jam by Ann, 0", 0},
		{func() *gorm.DB { return db.Create(&Comment{ArticleID: mine.ID}) }, "Jam by Ann, 1", 1},
		{func() *gorm.DB { return db.Model(&mine.Author).Update("name", "Di") }, "Jam by Di, 1", 1},
		{func() *gorm.DB { return db.Delete(&mine) }, "absent", 1},
	} {
		must(step.write().Error)
		a, err := articles.Get(ctx, "mine")
		got := fmt.Sprintf("%s by %s, %d", a.Title, a.Author.Name, len(a.Comments))
		if errors.Is(err, larder.ErrNotFound) {
			got = "absent"
		} else {
			must(err)
		}
		if loads += step.loads; got != step.want || articles.Stats().Loads != loads {
			t.Fatalf("got %q after %d loads; want %q after %d", got, articles.Stats().Loads, step.want, loads)
		}
	}
}

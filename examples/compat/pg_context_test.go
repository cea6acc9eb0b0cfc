package compat_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"
	"gorm.io/gorm"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/examples/tracked"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderpg"
)

// Neither GORM without WithContext nor a *gin.Context carries the context that Larder gives a loader.
func TestSQLIsTrackedWithoutTheLoadersContext(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, url := t.Context(), testserver.StartPostgres(t, testserver.Logical()...).URL()
	otherProgram, err := pgx.Connect(ctx, url)
	must(err)
	defer otherProgram.Close(ctx)
	_, err = otherProgram.Exec(ctx, "CREATE TABLE authors (id int PRIMARY KEY, name text); INSERT INTO authors VALUES (1, 'Ann'), (2, 'Bo')")
	must(err)
	must(larderpg.Install(ctx, otherProgram, larderpg.InstallOptions{}))

	client, err := larder.Open("", larder.Config{Namespace: "blog", Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	must(err)
	defer client.Close(context.Background())
	tracker, err := larderpg.Open(ctx, client, url, larderpg.Config{CommitLag: time.Minute})
	must(err)
	must(tracker.Sync(ctx))
	db, err := tracked.Open(tracker, url)
	must(err)
	pool, err := db.DB()
	must(err)
	defer pool.Close()
	names, err := larder.New[string, string](client, "name", nil, larder.Options[string, string]{TTL: time.Hour})
	must(err)

	gin.SetMode(gin.TestMode)
	router := gin.New()
	handles := map[string]func(*gin.Context) *gorm.DB{
		"/no-context":  func(*gin.Context) *gorm.DB { return db },
		"/gin-context": func(c *gin.Context) *gorm.DB { return db.WithContext(c) },
	}
	for path, handle := range handles {
		router.GET(path, func(c *gin.Context) {
			name, err := names.GetWith(c, path, func(context.Context) (string, error) {
				var author tracked.Author
				err := handle(c).First(&author, 1).Error
				return author.Name, err
			})
			must(err)
			c.String(http.StatusOK, name)
		})
	}

	for _, step := range []struct {
		write, want string
		loads       int64 // so far
	}{
		{"SELECT", "Ann", 2},
		{"UPDATE authors SET name = 'Cy' WHERE id = 2", "Ann", 2},
		{"UPDATE authors SET name = 'Di' WHERE id = 1", "Di", 4},
	} {
		_, err := otherProgram.Exec(ctx, step.write)
		must(err)
		must(tracker.Sync(ctx))
		for path := range handles {
			response := httptest.NewRecorder()
			router.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
			if got := response.Body.String(); got != step.want {
				t.Errorf("after %s, %s gave %q", step.write, path, got)
			}
		}
		if got := names.Stats().Loads; got != step.loads {
			t.Errorf("after %s: %d loads, want %d", step.write, got, step.loads)
		}
	}
}

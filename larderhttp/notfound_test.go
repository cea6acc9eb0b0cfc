package larderhttp_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestANotFoundFromAQueryThatNeverGotAConnectionIsNotStored(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("pgx", testserver.StartPostgres(t).URL())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	for _, status := range []int{http.StatusNotFound, http.StatusGone} {
		patience := time.Millisecond
		s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
			larder.DependsOn(r.Context(), larder.Tag("teas"))
			ctx, cancel := context.WithTimeout(r.Context(), patience)
			defer cancel()
			var name string
			if db.QueryRowContext(ctx, "SELECT 'tea'").Scan(&name) != nil {
				w.WriteHeader(status)
			}
			fmt.Fprint(w, name)
		})
		only, err := db.Conn(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		s.get("/").want(status, "", wasMiss+"; detail=not-found")
		only.Close()
		patience = time.Minute
		s.get("/").want(200, "tea", wasMiss)
		s.get("/").want(200, "tea", wasHit)
	}
}

func TestANotFoundLastsIfItRestsOnAReadOrSaysHowLong(t *testing.T) {
	t.Parallel()
	var names *larder.Cache[string, string]
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		switch r.URL.Path {
		case "/read":
			_, _ = names.Get(ctx, "tea") // not found
		case "/max-age":
			w.Header().Set("Cache-Control", "max-age=600")
		case "/SetTTL":
			larder.SetTTL(ctx, 10*time.Minute)
		}
		w.WriteHeader(http.StatusNotFound)
	})
	names, err := larder.New(s.Client, "name", func(context.Context, string) (string, error) { return "", larder.ErrNotFound },
		larder.Options[string, string]{NotFoundTTL: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/read", "/max-age", "/SetTTL"} {
		s.get(path).want(404, "", wasMiss)
		s.Advance(time.Minute)
		s.get(path).want(404, "", wasHit)
	}
}

func TestANotFoundFromAHandlerThatUsesNoContextLastsASecond(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, answering(404, "gone"))
	s.get("/").want(404, "gone", wasMiss)
	s.Advance(time.Second)
	s.get("/").want(404, "gone", wasMiss)
}

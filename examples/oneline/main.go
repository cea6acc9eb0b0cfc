// Command oneline serves the names of products. Its handler knows nothing of Larder.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderpg"
)

func main() {
	url := os.Getenv("DATABASE_URL")
	client := must(larder.Open(os.Getenv("REDIS_URL"), larder.Config{Namespace: "shop"})) // "" works without Redis
	tracker := must(larderpg.Open(context.Background(), client, url, larderpg.Config{}))
	db := tracker.OpenDB(must(pgx.ParseConfig(url))) // was: db := must(sql.Open("pgx", url))

	http.HandleFunc("GET /products/{slug}", func(w http.ResponseWriter, r *http.Request) {
		var name string
		err := db.QueryRowContext(r.Context(), `SELECT b.name || ' ' || p.name
			FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.slug = $1`, r.PathValue("slug")).Scan(&name)
		switch {
		case errors.Is(err, sql.ErrNoRows):
			http.NotFound(w, r)
		case err != nil:
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		default:
			_ = json.NewEncoder(w).Encode(name)
		}
	})
	log.Fatal(http.ListenAndServe(cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080"), nil))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

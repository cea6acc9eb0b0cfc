// Package shop is a small shop: HTTP routes on database/sql, with Larder's cached
// handle under them and a cache of whole responses in front.
package shop

import (
	"context"
	"net/http"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
)

// Shop serves the routes of a DB through Larder.
type Shop struct {
	mux   *http.ServeMux
	views *viewCounter
}

// New makes the caches. Close the Shop before the database and the client.
func New(client *larder.Client, db *DB) (*Shop, error) {
	pages, err := NewPageCache(client)
	if err != nil {
		return nil, err
	}
	views, err := newViewCounter(client, db)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", views.count(pages.Middleware(db.Routes())))
	mux.Handle("GET /products/{id}/views", handler[Views](views.get))
	return &Shop{mux, views}, nil
}

// NewPageCache returns the cache for the routes of a DB.
func NewPageCache(client *larder.Client) (*larderhttp.Cache, error) {
	return larderhttp.NewCache(client, "page", larderhttp.CacheOptions{
		TTL:         time.Hour,
		IgnoreQuery: []string{"utm_*"},
		// Only the cart reads the cookie, and it says that it is private.
		Visitor: func(*http.Request) (id string, ok bool) { return "", true },
	})
}

// Routes returns the HTTP interface. Routes that are added to it are not cached.
func (s *Shop) Routes() *http.ServeMux { return s.mux }

// Close sends the views that are still in the journal to the database.
func (s *Shop) Close(ctx context.Context) error { return s.views.totals.Close(ctx) }

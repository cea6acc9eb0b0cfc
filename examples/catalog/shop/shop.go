// Package shop is the catalog's service code: its database, the caches in front
// of it and its HTTP routes.
package shop

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/outbox"
	"github.com/larder-cache/larder/writebehind"
)

// Product is a row of the products table.
type Product struct {
	ID       int64  `json:"id"`
	Name     string `json:"name"`
	Category string `json:"category"`
	Cents    int64  `json:"cents"` // the price in US cents
}

// Shop reads the catalog through Larder.
type Shop struct {
	db       *DB
	products *larder.Cache[int64, Product]
	pages    *larder.Cache[pageKey, Page]
	views    *writebehind.Counter[int64]

	warnViews rate.Sometimes
}

// New makes the caches. Close the Shop before the client and the database.
func New(client *larder.Client, db *DB) (s *Shop, err error) {
	s = &Shop{db: db, warnViews: rate.Sometimes{Interval: time.Minute}}
	s.products, err = larder.New(client, "product", db.Product, larder.Options[int64, Product]{
		TTL:         10 * time.Minute,
		NotFoundTTL: time.Minute,
		LoadMany:    db.Products,
	})
	if err != nil {
		return nil, err
	}
	s.pages, err = larder.New(client, "page", s.loadPage, larder.Options[pageKey, Page]{NotFoundTTL: time.Minute})
	if err != nil {
		return nil, err
	}
	s.views, err = writebehind.NewCounter(client, "views", db.loadViews, db.addViews, writebehind.Options[int64, writebehind.Total]{})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Close sends the views that are still in the journal to the database.
func (s *Shop) Close(ctx context.Context) error { return s.views.Close(ctx) }

// Triggers say what a change to a row invalidates on PostgreSQL. A page needs one
// only for products that join its category: it depends on those it already shows.
var Triggers = []outbox.Trigger{
	{Table: "products", Cache: "product", Key: []string{"id"}},
	{Table: "products", Cache: "page", Key: []string{"category"}, Watch: []string{"id"}},
}

// Product returns a product, or larder.ErrNotFound.
func (s *Shop) Product(ctx context.Context, id int64) (Product, error) {
	return s.products.Get(ctx, id)
}

// SetPrice commits a price and then invalidates the product, and with it every
// page that shows it.
func (s *Shop) SetPrice(ctx context.Context, id, cents int64) error {
	err := s.db.SetPrice(ctx, id, cents)
	// Also after an error: the commit may have happened and its reply been lost.
	if err := s.products.Invalidate(ctx, id); err != nil {
		// This instance shows the new price, and Larder keeps trying to tell the others.
		slog.Warn("other instances may show an old price", "product", id, "error", err)
	}
	return err
}

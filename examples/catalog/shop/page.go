package shop

import (
	"context"
	"fmt"

	"github.com/larder-cache/larder"
)

// perDollar is what one US dollar costs in the cents of each currency.
var perDollar = map[string]int64{"USD": 100, "EUR": 90}

// Page lists the first hundred products of a category.
type Page struct {
	Category string `json:"category"`
	Currency string `json:"currency"`
	Items    []Item `json:"items"`
}

// Item is a product on a Page.
type Item struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Price string `json:"price"`
}

// Each currency has an entry of its own, and the Ref page:tea covers them all.
type pageKey struct {
	Category string
	Currency string `larder:"variant"`
}

// Page returns a category's page, or larder.ErrNotFound if it has no products.
func (s *Shop) Page(ctx context.Context, category, currency string) (Page, error) {
	if perDollar[currency] == 0 {
		return Page{}, badRequest("the currency must be USD or EUR")
	}
	return s.pages.Get(ctx, pageKey{category, currency})
}

// loadPage reads the product cache with the loader's context, which is all it
// takes for the page to be invalidated along with any of those products.
func (s *Shop) loadPage(ctx context.Context, key pageKey) (Page, error) {
	ids, err := s.db.ProductIDs(ctx, key.Category)
	if err != nil {
		return Page{}, err
	}
	products, err := s.products.GetMany(ctx, ids)
	if err != nil {
		return Page{}, err
	}
	if len(products) == 0 {
		return Page{}, larder.ErrNotFound
	}
	page := Page{Category: key.Category, Currency: key.Currency}
	for _, id := range ids {
		if p, ok := products[id]; ok {
			cents := (p.Cents*perDollar[key.Currency] + 50) / 100
			page.Items = append(page.Items, Item{p.ID, p.Name, fmt.Sprintf("%d.%02d", cents/100, cents%100)})
		}
	}
	return page, nil
}

package shop

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/larder-cache/larder"
)

// PageSize is how many products a Page has at most.
const PageSize = 20

// perDollar is what one US dollar costs in the cents of each currency.
var perDollar = map[string]int64{"USD": 100, "EUR": 90}

// Page is part of a category, or of the results of a search.
type Page struct {
	Category string `json:"category,omitempty"`
	Currency string `json:"currency"`
	Items    []Item `json:"items"`
	Next     int    `json:"next,omitempty"` // the number of the next page, if there is one
}

// Item is a product on a Page.
type Item struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Price string `json:"price"`

	cents int64
}

func (db *DB) getCategory(r *http.Request) (Page, error) {
	name := r.PathValue("name")
	if err := checkName("category", name); err != nil {
		return Page{}, err
	}
	page, err := db.list(r, "category = $1", name)
	page.Category = name
	if err == nil && len(page.Items) == 0 {
		err = larder.ErrNotFound
	}
	return page, err
}

var likeEscaper = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

func (db *DB) getSearch(r *http.Request) (Page, error) {
	words := strings.TrimSpace(r.URL.Query().Get("q"))
	if err := checkName("search", words); err != nil {
		return Page{}, err
	}
	return db.list(r, "lower(name) LIKE lower($1) ESCAPE '!'", "%"+likeEscaper.Replace(words)+"%")
}

// list returns the page that r asks for, of the products that meet a condition.
func (db *DB) list(r *http.Request, condition, arg string) (Page, error) {
	params := r.URL.Query()
	page := Page{Currency: strings.ToUpper(cmp.Or(params.Get("currency"), "USD"))}
	if perDollar[page.Currency] == 0 {
		return page, badRequest("the currency must be USD or EUR")
	}
	number, err := strconv.Atoi(cmp.Or(params.Get("page"), "1"))
	if err != nil || number < 1 || number > 10_000 {
		return page, badRequest("the page must be a number from 1 to 10000")
	}

	// One row more than a page holds tells whether there is a next page.
	page.Items, err = query(r.Context(), db, func(i *Item) []any { return []any{&i.ID, &i.Name, &i.cents} },
		"SELECT id, name, cents FROM products WHERE "+condition+" ORDER BY id LIMIT $2 OFFSET $3", arg, PageSize+1, (number-1)*PageSize)
	if len(page.Items) > PageSize {
		page.Items, page.Next = page.Items[:PageSize], number+1
	}
	for i, item := range page.Items {
		cents := (item.cents*perDollar[page.Currency] + 50) / 100
		page.Items[i].Price = fmt.Sprintf("%d.%02d", cents/100, cents%100)
	}
	return page, err
}

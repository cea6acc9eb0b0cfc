package shop

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/larder-cache/larder"
)

const maxCents = 1_000_000_000

// Routes returns the HTTP interface.
func (s *Shop) Routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", handler[Product](s.getProduct))
	mux.Handle("GET /products/{id}/views", handler[Views](s.getViews))
	mux.Handle("PUT /products/{id}/price", handler[Product](s.putPrice))
	mux.Handle("GET /categories/{name}", handler[Page](s.getPage))
	return mux
}

func (s *Shop) getProduct(r *http.Request) (Product, error) {
	id, err := productID(r)
	if err != nil {
		return Product{}, err
	}
	product, err := s.Product(r.Context(), id)
	if err == nil {
		s.countView(r.Context(), id)
	}
	return product, err
}

func (s *Shop) getViews(r *http.Request) (Views, error) {
	id, err := productID(r)
	if err != nil {
		return Views{}, err
	}
	return s.Views(r.Context(), id)
}

func (s *Shop) putPrice(r *http.Request) (Product, error) {
	id, err := productID(r)
	if err != nil {
		return Product{}, err
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return Product{}, badRequest("the body must be complete and at most 1024 bytes")
	}
	var price struct{ Cents *int64 }
	if json.Unmarshal(body, &price) != nil || price.Cents == nil || *price.Cents < 0 || *price.Cents > maxCents {
		return Product{}, badRequest(`the body must be like {"cents": 1999}, with a whole number from 0 to 1000000000`)
	}
	if err := s.SetPrice(r.Context(), id, *price.Cents); err != nil {
		return Product{}, err
	}
	return s.Product(r.Context(), id)
}

func (s *Shop) getPage(r *http.Request) (Page, error) {
	name := r.PathValue("name")
	if len(name) > 100 || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return Page{}, badRequest("the category must be text of at most 100 bytes")
	}
	return s.Page(r.Context(), name, strings.ToUpper(cmp.Or(r.URL.Query().Get("currency"), "USD")))
}

func productID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, badRequest("the product id must be a whole number of at most 18 digits")
	}
	return id, nil
}

// A badRequest says what is wrong with the caller's input.
type badRequest string

func (e badRequest) Error() string { return string(e) }

// A handler answers with its value as JSON, or with its error as plain text.
type handler[T any] func(*http.Request) (T, error)

func (h handler[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1024)
	value, err := h(r)
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
	case errors.As(err, new(badRequest)):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, larder.ErrNotFound):
		http.Error(w, "no such product or category", http.StatusNotFound)
	default:
		slog.Error("a request failed", "route", r.Pattern, "error", err)
		http.Error(w, "the catalog is unavailable; try again", http.StatusServiceUnavailable)
	}
}

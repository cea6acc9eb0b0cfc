package shop

import (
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

// Routes returns the shop's pages and forms, with no response cache.
func (db *DB) Routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", handler[Product](db.getProduct))
	mux.Handle("GET /p/{slug}", handler[Product](db.getProductBySlug))
	mux.Handle("PUT /products/{id}/price", handler[Product](db.putPrice))
	mux.Handle("GET /products/{id}/reviews", handler[[]Review](db.getReviews))
	mux.Handle("PUT /products/{id}/review", handler[Review](db.putReview))
	mux.Handle("GET /categories/{name}", handler[Page](db.getCategory))
	mux.Handle("GET /search", handler[Page](db.getSearch))
	mux.HandleFunc("POST /sign-in", signIn)
	mux.Handle("GET /cart", private(handler[Cart](db.getCart)))
	mux.Handle("PUT /cart/{id}", handler[Quantity](db.putCartItem))
	mux.Handle("POST /orders", handler[Order](db.postOrder))
	return mux
}

// private keeps a page out of every cache that visitors share, be it Larder's or a proxy's.
func private(page http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "private")
		page.ServeHTTP(w, r)
	})
}

// A handler answers with its value as JSON, or with its error as plain text.
type handler[T any] func(*http.Request) (T, error)

func (h handler[T]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1024)
	value, err := h(r)
	switch {
	case err == nil:
		if p, ok := any(value).(Product); ok {
			w.Header().Set(productHeader, strconv.FormatInt(p.ID, 10))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
	case errors.As(err, new(badRequest)):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, errSignedOut):
		http.Error(w, err.Error(), http.StatusForbidden)
	case errors.Is(err, larder.ErrNotFound):
		http.Error(w, "no such product or category", http.StatusNotFound)
	default:
		slog.Error("a request failed", "route", r.Pattern, "error", err)
		http.Error(w, "the catalog is unavailable; try again", http.StatusServiceUnavailable)
	}
}

// A badRequest says what is wrong with the caller's input.
type badRequest string

func (e badRequest) Error() string { return string(e) }

func productID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, badRequest("the product id must be a whole number of at most 18 digits")
	}
	return id, nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

func checkName(what, s string) error {
	if len(s) > 100 || !isText(s) {
		return badRequest("the " + what + " must be text of at most 100 bytes")
	}
	return nil
}

// readForm returns the product id in the path, and the JSON in the body if valid
// accepts it. Otherwise the error says that the body must be like example.
func readForm[T any](r *http.Request, example string, valid func(T) bool) (id int64, form T, err error) {
	if id, err = productID(r); err != nil {
		return 0, form, err
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return 0, form, badRequest("the body must be complete and at most 1024 bytes")
	}
	if json.Unmarshal(body, &form) != nil || !valid(form) {
		return 0, form, badRequest("the body must be like " + example)
	}
	return id, form, nil
}

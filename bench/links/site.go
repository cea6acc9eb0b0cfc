// Package links is a link aggregator in the manner of Lobsters: stories, comments and
// votes. It is a workload for the benchmarks, and knows nothing of any cache.
package links

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"time"
)

// Routes returns the site's pages and forms, which answer in JSON. now dates what
// visitors write, so that a replay can give the same pages every time.
func Routes(db *sql.DB, now func() time.Time) http.Handler {
	mux := http.NewServeMux()
	for pattern, page := range map[string]func(*visit) (any, error){
		"GET /{$}":                 (*visit).front,
		"GET /recent":              (*visit).recentStories,
		"GET /comments":            (*visit).recentComments,
		"GET /s/{slug}":            (*visit).story,
		"GET /u/{name}":            (*visit).profile,
		"POST /stories":            (*visit).submit,
		"POST /s/{slug}/vote":      (*visit).voteForStory,
		"POST /s/{slug}/comments":  (*visit).comment,
		"POST /comments/{id}/vote": (*visit).voteForComment,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			v := &visit{request: r, ctx: r.Context(), db: db, now: now()}
			v.serve(w, page)
		})
	}
	return mux
}

// A visit is one request.
type visit struct {
	request *http.Request
	ctx     context.Context
	db      *sql.DB
	now     time.Time
	user    *user // nil unless the visitor is signed in
}

type user struct {
	ID    int64
	Name  string
	Karma int
}

func (v *visit) serve(w http.ResponseWriter, page func(*visit) (any, error)) {
	var content any
	err := v.findUser()
	if err == nil && v.user == nil && v.request.Method == http.MethodPost {
		http.Error(w, "sign in first", http.StatusForbidden)
		return
	}
	if err == nil {
		content, err = page(v)
	}
	switch {
	case errors.Is(err, sql.ErrNoRows):
		http.NotFound(w, v.request)
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	default:
		_ = json.NewEncoder(w).Encode(struct{ User, Content any }{v.user, content}) // fails only if the caller has gone
	}
}

func (v *visit) findUser() error {
	cookies := v.request.CookiesNamed("session")
	if len(cookies) == 0 {
		return nil
	}
	users, err := query(v, func(u *user) []any { return []any{&u.ID, &u.Name, &u.Karma} }, `
		SELECT u.id, u.name, u.karma FROM sessions s JOIN users u ON u.id = s.user_id
		WHERE s.token = $1 AND s.expires_at > now()`, cookies[0].Value)
	if len(users) > 0 {
		v.user = &users[0]
	}
	return err
}

// query runs a query and scans each row into the fields of a new T.
func query[T any](v *visit, fields func(*T) []any, text string, args ...any) ([]T, error) {
	rows, err := v.db.QueryContext(v.ctx, text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// column is the fields of a row that has one column.
func column[T any](value *T) []any { return []any{value} }

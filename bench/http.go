package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
)

// versionHeader lets the caller judge a reply without the cost of decoding it.
const versionHeader = "Product-Version"

func httpRow() experiment {
	return experiment{name: "http", contenders: everyone, prepare: prepareHTTP, lines: slices.Concat([]line{
		{
			title: "Catalog over HTTP: median read, times faster than no cache", metric: "p50", unit: nanoseconds,
			against: reference, inverse: true, reference: "no cache", plot: "Catalog over HTTP, median read",
		},
		{title: "p99 read", metric: "p99", unit: nanoseconds, reference: "no cache"},
		{title: "requests", metric: "rate", unit: perSecond, against: reference, reference: "no cache"},
	}, outdatedLines)}
}

func prepareHTTP(l *lab, who string) func() sample {
	c := l.openCatalog(who)
	var repos []repository
	for _, s := range c.services {
		if who != reference && (who != plainName || len(repos) == 0) { // those two have no local tier to fill
			l.Check(readAll(len(c.histories), func(i int) error { return read(s.cache, int64(i)) }))
		}
		server := httptest.NewServer(s.handler())
		l.Cleanup(server.Close)
		repos = append(repos, remote{server})
	}
	t, n := newTrace(len(c.histories)), l.length(3000, 40)
	l.state("The same catalog with warm caches; %s requests.", grouped(n*l.options.rounds))
	return func() sample { return c.play(l, repos, t.next(n)) }
}

func (s service) handler() http.Handler {
	mux := http.NewServeMux()
	route := func(method string, serve func(context.Context, int64) (product, error)) {
		mux.HandleFunc(method+" /products/{id}", func(w http.ResponseWriter, r *http.Request) {
			id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
			if err != nil {
				http.NotFound(w, r)
				return
			}
			p, err := serve(r.Context(), id)
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set(versionHeader, strconv.FormatInt(p.Version, 10))
			_ = json.NewEncoder(w).Encode(p) // the caller notices a broken reply
		})
	}
	route(http.MethodGet, s.cache.Get)
	route(http.MethodPost, func(ctx context.Context, id int64) (product, error) {
		version, err := s.write(ctx, id)
		return product{ID: id, Version: version}, err
	})
	return mux
}

// remote is a service reached over a keep-alive connection.
type remote struct{ server *httptest.Server }

func (r remote) read(ctx context.Context, id int64) (int64, error) {
	return r.call(ctx, http.MethodGet, id)
}

func (r remote) write(ctx context.Context, id int64) (int64, error) {
	return r.call(ctx, http.MethodPost, id)
}

func (r remote) call(ctx context.Context, method string, id int64) (int64, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.server.URL+"/products/"+strconv.FormatInt(id, 10), nil)
	if err != nil {
		return 0, err
	}
	reply, err := r.server.Client().Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return 0, err
	}
	if reply.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("%s product %d: %s: %s", method, id, reply.Status, body)
	}
	return strconv.ParseInt(reply.Header.Get(versionHeader), 10, 64)
}

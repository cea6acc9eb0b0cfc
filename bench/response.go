package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
)

const (
	responsePages   = 100
	responseCallers = 8
)

func responseRow() experiment {
	return experiment{name: "response", contenders: []string{larderName, reference}, rounds: 3, prepare: prepareResponse, lines: []line{{
		title: "Response cache hit over HTTP ÷ a handler that writes the same bytes", metric: "rate", unit: perSecond,
		against: reference, reference: "from memory", must: atLeast(0.85), goal: atLeast(0.95),
	}}}
}

func prepareResponse(l *lab, who string) func() sample {
	var list []product
	for id := range int64(10) {
		list = append(list, newProduct(id))
	}
	body, err := json.Marshal(list)
	l.Check(err)
	var made atomic.Int64
	mux, length := http.NewServeMux(), fmt.Sprint(len(body))
	mux.HandleFunc("GET /pages/{id}", func(w http.ResponseWriter, _ *http.Request) {
		made.Add(1)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", length)
		_, _ = w.Write(body) // the caller notices a broken reply
	})
	var handler http.Handler = mux
	if who == larderName {
		client, err := larder.Open(testserver.StartRedis(l).URL(), larder.Config{Timeout: l.options.timeout})
		l.Check(err)
		l.Cleanup(func() { _ = client.Close(background) })
		pages, err := larderhttp.NewCache(client, "page", larderhttp.CacheOptions{TTL: ttl})
		l.Check(err)
		handler = pages.Middleware(mux)
	}
	server := httptest.NewServer(handler)
	l.Cleanup(server.Close)
	caller := &http.Client{Transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: responseCallers}}
	l.Cleanup(caller.CloseIdleConnections)

	get := func(_, i int) error {
		reply, err := caller.Get(fmt.Sprint(server.URL, "/pages/", i%responsePages))
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if n, err := io.Copy(io.Discard, reply.Body); err != nil || n != int64(len(body)) {
			return fmt.Errorf("%s with %d bytes of %d: %w", reply.Status, n, len(body), err)
		}
		return nil
	}
	for i := range responsePages {
		l.Check(get(0, i))
	}
	l.state("%d pages of %s bytes, uncompressed; %d keep-alive callers in the same process.", responsePages, grouped(len(body)), responseCallers)
	return func() sample {
		made.Store(0)
		measured := l.repeat(responseCallers, l.span(200*time.Millisecond), 1, get)
		if who == larderName {
			measured[strayLoads] = float64(made.Load())
		}
		return measured
	}
}

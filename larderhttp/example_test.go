package larderhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
)

func Example() {
	client, err := larder.Open("", larder.Config{Namespace: "shop"})
	if err != nil {
		panic(err)
	}
	defer client.Close(context.Background())
	names, err := larder.New(client, "name", func(_ context.Context, id string) (string, error) {
		return "product " + id, nil
	}, larder.Options[string, string]{})
	if err != nil {
		panic(err)
	}
	mux, admin := http.NewServeMux(), http.NewServeMux()
	mux.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, r *http.Request) {
		if _, err := names.Get(r.Context(), r.PathValue("id")); err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		}
	})

	monitor, err := larderhttp.New(client, larderhttp.Config{})
	if err != nil {
		panic(err)
	}
	handler := monitor.Middleware(mux)
	admin.Handle("/debug/larder", monitor.StatusPage())

	for range 4 {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/products/42", nil))
	}
	for _, route := range monitor.Routes() {
		fmt.Println(route.Route, route.Requests, route.HitRatio())
	}
	// Output: GET /products/{id} 4 0.75
}

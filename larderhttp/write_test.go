package larderhttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// An eagerClient calls look the moment that any of its response arrives.
type eagerClient struct {
	*httptest.ResponseRecorder
	look func()
}

func (e eagerClient) WriteHeader(status int) {
	e.look()
	e.ResponseRecorder.WriteHeader(status)
}

func (e eagerClient) Write(p []byte) (int, error) {
	e.look()
	return e.ResponseRecorder.Write(p)
}

func (e eagerClient) Flush() { e.look() }

// priceSite shows a price, and has post handle every POST.
func priceSite(t *testing.T, post func(w http.ResponseWriter, commit func())) *site {
	var price atomic.Int64
	return newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			post(w, func() { price.Add(1) })
			return
		}
		fmt.Fprint(w, price.Load())
	})
}

func TestAWriteInvalidatesItsURLBeforeItsClientHearsOfIt(t *testing.T) {
	t.Parallel()
	for name, post := range map[string]func(http.ResponseWriter, func()){
		"flush":             func(w http.ResponseWriter, commit func()) { commit(); w.(http.Flusher).Flush() },
		"large body":        func(w http.ResponseWriter, commit func()) { commit(); fmt.Fprint(w, strings.Repeat("x", 1e5)) },
		"answer, then save": func(w http.ResponseWriter, commit func()) { fmt.Fprint(w, "ok"); commit() },
		"panic":             func(_ http.ResponseWriter, commit func()) { commit(); panic("after the commit") },
		"recovered panic":   func(w http.ResponseWriter, commit func()) { commit(); w.WriteHeader(http.StatusInternalServerError) },
	} {
		t.Run(name, func(t *testing.T) {
			s := priceSite(t, post)
			s.get("/").want(200, "0")
			look := func() { s.get("/").want(200, "1") }
			defer func() {
				if p := recover(); (p != nil) != (name == "panic") {
					t.Errorf("the panic is %v", p)
				}
				look()
			}()
			s.handler.ServeHTTP(eagerClient{httptest.NewRecorder(), look}, httptest.NewRequest("POST", "/", nil))
		})
	}
}

func TestAWriteThatCommitsAfterItsFlushInvalidatesAgain(t *testing.T) {
	t.Parallel()
	var s *site
	s = priceSite(t, func(w http.ResponseWriter, commit func()) {
		w.(http.Flusher).Flush()
		s.get("/").want(200, "0")
		commit()
	})
	s.send(t.Context(), "POST", "/")
	s.get("/").want(200, "1")
}

func TestAWriteThatTakesOverItsConnectionInvalidatesFirst(t *testing.T) {
	t.Parallel()
	looked := make(chan struct{})
	defer close(looked)
	s := priceSite(t, func(w http.ResponseWriter, commit func()) {
		commit()
		conn, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
		<-looked
	})
	server := s.listen()
	s.get("/").want(200, "0")
	res, err := server.Client().Post(server.URL, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	res.Body.Close()
	s.get("/").want(200, "1")
}

func TestAnOrdinaryWriteInvalidatesOnceAndItsResponseIsUnchanged(t *testing.T) {
	t.Parallel()
	s := priceSite(t, func(w http.ResponseWriter, _ func()) {
		w.Header().Set("Trailer", "Sum")
		w.WriteHeader(http.StatusCreated)
		w.Header().Set("X-Too-Late", "1")
		fmt.Fprint(w, "made")
		w.Header().Set("Sum", "4")
	})
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, httptest.NewRequest("POST", "/teas", nil))
	res := w.Result()
	defer res.Body.Close()
	reply{t, w.Code, res.Header, w.Body.String()}.want(201, "made", "X-Too-Late: ", "Sum: ")
	if res.Trailer.Get("Sum") != "4" {
		t.Errorf("the trailers are %v", res.Trailer)
	}
	s.AssertInvalidated("page:/teas")
}

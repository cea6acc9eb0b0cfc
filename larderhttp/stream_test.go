package larderhttp_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/larder-cache/larder/larderhttp"
)

func proxyTo(t *testing.T, h http.HandlerFunc) http.HandlerFunc {
	origin := httptest.NewServer(h)
	t.Cleanup(origin.Close)
	target, err := url.Parse(origin.URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = origin.Client().Transport, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	return proxy.ServeHTTP
}

func TestAChunkedPageIsSentOnAsItComesAndThenStored(t *testing.T) {
	t.Parallel()
	rest, received := strings.Repeat("tea ", 1500), make(chan struct{})
	s := newSite(t, defaults, proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprintln(w, "head")
		w.(http.Flusher).Flush()
		<-received
		fmt.Fprint(w, rest)
	}))
	server := s.listen()
	res, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body := bufio.NewReader(res.Body)
	head, _ := body.ReadString('\n')
	close(received)
	tail, _ := io.ReadAll(body)
	reply{t, res.StatusCode, res.Header, head + string(tail)}.want(200, "head\n"+rest, wasMiss)
	again, _ := fetchFrom(t, server)
	again.want(200, "head\n"+rest, wasHit)
}

func flushing(parts []string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		headersOf(w.Header(), headers)
		for _, part := range parts {
			if _, err := fmt.Fprint(w, part); err != nil {
				return
			}
			w.(http.Flusher).Flush()
		}
	}
}

func TestAFlushedResponseIsStoredOnlyIfItEndsWithinTheLimits(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		calls   int64
		rest    string
		headers []string
	}{
		{1, "b", nil},
		{1, "b", []string{"Content-Length: 2"}},
		{2, "b", []string{"Content-Length: 3"}},
		{2, "b", []string{"Content-Type: text/event-stream", "Cache-Control: max-age=60"}},
		{2, strings.Repeat("b", 100), nil},
		{2, " first/1.0", nil},
	} {
		s := newSite(t, larderhttp.CacheOptions{MaxBody: 100}, flushing([]string{"a", c.rest}, c.headers...))
		for range 2 {
			s.get("/", "User-Agent: first/1.0").want(200, "a"+c.rest)
		}
		s.wantCalls(c.calls)
	}
}

func TestAFlushedResponseThatItsClientHoldsAlreadyIsStoredWhole(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, flushing([]string{"a", "b"}, `ETag: "v1"`))
	s.get("/", `If-None-Match: "v1"`).want(304, "")
	s.get("/").want(200, "ab", wasHit)
}

// A brokenPipe is the ResponseWriter of a client that leaves after the first flush.
type brokenPipe struct{ *httptest.ResponseRecorder }

func (b brokenPipe) Write(p []byte) (int, error) {
	if b.Flushed {
		return 0, errors.New("broken pipe")
	}
	return b.ResponseRecorder.Write(p)
}

func TestAFlushedResponseThatIsCutShortIsNotStored(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, flushing([]string{"a", "b", "c"}))
	s.handler.ServeHTTP(brokenPipe{httptest.NewRecorder()}, httptest.NewRequest("GET", "/", nil))
	s.get("/").want(200, "abc", wasMiss)

	s = newSite(t, defaults, proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		flushing([]string{"a"}, "Cache-Control: max-age=60")(w, r)
		panic(http.ErrAbortHandler)
	}))
	server := s.listen()
	for range 2 {
		res, err := server.Client().Get(server.URL)
		if err == nil {
			_, err = io.ReadAll(res.Body)
			res.Body.Close()
		}
		if err == nil {
			t.Error("half a page passed for a whole one")
		}
	}
	s.wantCalls(2)
}

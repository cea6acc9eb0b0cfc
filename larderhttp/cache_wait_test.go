package larderhttp_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/larderhttp"
)

func TestWaitingRequestsShareOneLoadButOnlyOfTheirOwnVariant(t *testing.T) {
	release := make(chan struct{})
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		<-release
		w.Header().Set("Vary", "user-agent")
		fmt.Fprint(w, r.Header.Get("User-Agent"))
	})
	agents := []string{"de", "fr", "de", "fr", "", "fr"}
	var replies []<-chan reply
	for _, agent := range agents {
		replies = append(replies, s.start(t.Context(), "/", "User-Agent: "+agent))
	}
	close(release)
	for i, agent := range agents {
		if r := (<-replies[i]).want(200, agent); i == 2 {
			r.want(200, agent, wasMiss+"; collapsed")
		}
	}
	s.get("/", "User-Agent: fr").want(200, "fr", wasHit)
	s.wantCalls(3)
	s.get("/", "User-Agent: it").want(200, "it", "Cache-Status: Larder; fwd=vary-miss")
}

func TestAResponseForOneClientGoesToNoOtherAndLaterRequestsDoNotQueue(t *testing.T) {
	for _, header := range []string{"Set-Cookie: a=b", "Cache-Control: private", "Cache-Control: no-store", "Vary: *", "X-Call: Private"} {
		turns := make(chan struct{})
		s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
			<-turns
			if header == "X-Call: Private" {
				larder.Private(r.Context())
			}
			answering(200, r.Header.Get("X-Request-Id"), header)(w, r)
		})
		const n = 4
		var replies [n]<-chan reply
		for i := range n {
			replies[i] = s.start(t.Context(), "/", fmt.Sprint("X-Request-Id: ", i))
		}
		finish := func(waiting int) {
			for range waiting {
				turns <- struct{}{}
			}
			for i := range n {
				(<-replies[i]).want(200, fmt.Sprint(i), header)
			}
		}
		turns <- struct{}{}
		s.awaitCalls(n) // the others are in the handler together
		finish(n - 1)

		for i := range n {
			done := make(chan reply, 1)
			replies[i] = done
			go func() { done <- s.get("/", fmt.Sprint("X-Request-Id: ", i)) }()
		}
		s.awaitCalls(2 * n)
		finish(n)
	}
}

func TestALoaderThatMakesARequestDependsOnTheResponseAndKeepsNoPrivateOne(t *testing.T) {
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/mine" {
			w.Header().Set("Cache-Control", "private")
		}
	})
	outer, err := larder.New(s.Client, "outer", func(ctx context.Context, path string) (int, error) {
		return s.send(ctx, "GET", path).status, nil
	}, larder.Options[string, int]{})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/", "/", "/mine", "/mine", "/mine", "/mine"} {
		if _, err := outer.Get(t.Context(), path); err != nil {
			t.Fatal(err)
		}
	}
	s.wantCalls(5)
	if err := s.pages.Invalidate(t.Context(), "/"); err != nil {
		t.Fatal(err)
	}
	if _, info, _ := outer.GetInfo(t.Context(), "/"); info.Source != larder.FromLoader {
		t.Errorf("after an invalidation, it came from %s", info.Source)
	}
}

func TestAURLIsCachedAgainOnceItsResponsesAllowIt(t *testing.T) {
	for _, first := range []http.HandlerFunc{answering(200, "", "Set-Cookie: a=b"), answering(500, "")} {
		var later atomic.Bool
		s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
			if !later.Swap(true) {
				first(w, r)
			}
		})
		s.get("/")
		s.get("/").want(200, "", wasMiss)
		s.get("/").want(200, "", wasHit)
	}
}

func TestTheOthersGetTheirAnswerWhenTheFirstClientDisconnects(t *testing.T) {
	release := make(chan struct{})
	var returned atomic.Bool
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		<-release
		if returned.Load() {
			t.Error("the handler outlived its request")
		}
		fmt.Fprint(w, "error: ", r.Context().Err())
	})
	cached := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cached.ServeHTTP(w, r)
		if r.Header.Get("X-Request-Id") != "" {
			returned.Store(true)
		}
	})
	ctx, disconnect := context.WithCancel(t.Context())
	first := s.start(ctx, "/", "X-Request-Id: yes")
	s.awaitCalls(1)
	leaves, stays := s.start(ctx, "/"), s.start(t.Context(), "/")
	disconnect()
	(<-leaves).want(503, "Service Unavailable\n", "Cache-Status: ")
	select {
	case <-first:
		t.Fatal("the first request ended while the handler was using it")
	case <-time.After(100 * time.Millisecond):
	}
	close(release)
	(<-stays).want(200, "error: <nil>")
	<-first
	s.get("/").want(200, "error: <nil>", wasHit)
	s.wantCalls(1)
}

func TestAResponseCutShortByTheRequestsDeadlineIsNotStored(t *testing.T) {
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		if _, ok := r.Context().Deadline(); ok {
			<-r.Context().Done()
			return
		}
		fmt.Fprint(w, "whole")
	})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	s.send(ctx, "GET", "/")
	s.get("/").want(200, "whole")
}

func TestAPanicReachesOuterMiddlewareAndNoWaitingRequest(t *testing.T) {
	release := make(chan struct{})
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		<-release
		fmt.Fprint(w, "tea")
		if r.Header.Get("X-Request-Id") != "" {
			panic(http.ErrAbortHandler)
		}
	})
	cached := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if err, _ := recover().(error); errors.Is(err, http.ErrAbortHandler) {
				w.WriteHeader(http.StatusTeapot)
			}
		}()
		cached.ServeHTTP(w, r)
	})
	first, second := s.start(t.Context(), "/", "X-Request-Id: yes"), s.start(t.Context(), "/")
	close(release)
	(<-first).want(http.StatusTeapot, "")
	(<-second).want(200, "tea")
	s.get("/").want(200, "tea", wasMiss)
}

func TestAStreamReachesItsClientAtOnceAndEndsWhenThatLeaves(t *testing.T) {
	ended := make(chan struct{})
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "event")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		ended <- struct{}{}
	})
	server := s.listen()
	var streams []*http.Response
	for range 3 {
		res, err := server.Client().Get(server.URL) //nolint:bodyclose // below
		if err != nil {
			t.Fatal(err)
		}
		if line, err := bufio.NewReader(res.Body).ReadString('\n'); line != "event\n" {
			t.Errorf("got %q, %v", line, err)
		}
		streams = append(streams, res) //nolint:bodyclose // below
	}
	s.Wait()
	for _, res := range streams {
		select {
		case <-ended:
			t.Fatal("a stream ended with its load")
		default:
		}
		res.Body.Close()
		<-ended
	}
}

func TestHijacksTrailersHintsAndLargeBodiesArriveAsWithoutTheCache(t *testing.T) {
	large := strings.Repeat("x", 101)
	for name, c := range map[string]struct {
		handler       http.HandlerFunc
		body, trailer string
	}{
		"hijack": {func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nraw")
			conn.Close()
		}, "raw", ""},
		"trailer": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Sum")
			fmt.Fprint(w, "tea")
			w.Header().Set("Sum", "3")
		}, "tea", "3"},
		"early hints": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			fmt.Fprint(w, "tea")
		}, "tea", ""},
		"large": {func(w http.ResponseWriter, _ *http.Request) {
			if err := http.NewResponseController(w).SetWriteDeadline(time.Time{}); err != nil {
				t.Error(err)
			}
			fmt.Fprint(w, large[:60])
			fmt.Fprint(w, large[60:])
		}, large, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, larderhttp.CacheOptions{MaxBody: 100}, c.handler)
			server := s.listen()
			for range 3 {
				r, trailers := fetchFrom(t, server)
				if r.want(200, c.body); trailers.Get("Sum") != c.trailer {
					t.Errorf("the trailers are %v", trailers)
				}
			}
			s.wantCalls(3)
		})
	}
}

package larderhttp_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
	"github.com/larder-cache/larder/lardertest"
)

func TestAResponseLastsItsOwnLifetimeOrElseTheTTL(t *testing.T) {
	const date = "Date: Mon, 01 Jan 2024 00:00:00 GMT"
	for _, c := range []struct {
		life    time.Duration
		status  int
		headers []string
	}{
		{time.Hour, 200, nil},
		{time.Hour, 405, nil},
		{time.Hour, 301, []string{"Location: /new"}},
		{10 * time.Minute, 302, []string{"Cache-Control: max-age=600"}},
		{10 * time.Minute, 200, []string{`Cache-Control: public, x="a, private", Max-Age="600"`}},
		{10 * time.Hour, 200, []string{"Cache-Control: max-age=0", "Cache-Control: s-maxage=36000"}},
		{10 * time.Minute, 200, []string{"Cache-Control: max-age=6600", "Age: 6000"}},
		{10 * time.Minute, 200, []string{date, "Expires: Mon, 01 Jan 2024 00:10:00 GMT"}},
		{10 * time.Minute, 200, []string{date, "Expires: Monday, 01-Jan-24 00:10:00 GMT"}},
		{10 * time.Minute, 200, []string{date, "Expires: Mon Jan  1 00:10:00 2024"}},
		{10 * time.Minute, 200, []string{"Cache-Control: max-age=6600", "Age: 6000, 0"}},
		{10 * time.Minute, 200, []string{"Age: 3000"}},
		{10 * time.Minute, 200, []string{"Cache-Control: max-age=6000", "CDN-Cache-Control: max-age=600"}},
		{10 * time.Minute, 200, []string{"Cache-Control: max-age=600", "CDN-Cache-Control: max-age=6000"}},
		{10 * time.Minute, 200, []string{"Surrogate-Control: max-age=9;edge, max-age=600+30"}},
	} {
		s := newSite(t, larderhttp.CacheOptions{TTL: time.Hour}, answering(c.status, "tea", c.headers...))
		s.get("/").want(c.status, "tea", wasMiss)
		s.Advance(c.life * 97 / 100)
		s.get("/").want(c.status, "tea", wasHit)
		s.Advance(c.life * 3 / 100)
		s.get("/").want(c.status, "tea", wasMiss)
	}
}

func TestAgeCountsFromTheLoad(t *testing.T) {
	s := newSite(t, larderhttp.CacheOptions{TTL: 24 * time.Hour}, answering(200, "tea"))
	s.get("/").want(200, "tea", "Age: ")
	s.Advance(1000 * time.Second)
	if age := s.get("/").header.Get("Age"); len(age) != 4 || !strings.HasPrefix(age, "10") {
		t.Errorf("Age is %q", age)
	}
}

func TestAHitNearTheEndOfItsLifeStartsNoRefresh(t *testing.T) {
	s := newSite(t, larderhttp.CacheOptions{TTL: 100 * time.Hour}, answering(200, "tea"))
	s.get("/")
	s.Advance(99 * time.Hour)
	s.get("/").want(200, "tea")
	s.AssertLoaded("page:/")
	s.get("/").want(200, "tea", wasHit)
}

func TestWhatMayNotBeStoredReachesItsClientWithTheReason(t *testing.T) {
	for _, c := range []struct {
		why     string
		status  int
		headers []string
	}{
		{"set-cookie", 200, []string{"Set-Cookie: a=b", "Cache-Control: public, max-age=60"}},
		{"private", 200, []string{"Cache-Control: max-age=60, PRIVATE"}},
		{"private", 200, []string{`Cache-Control: private="X-User"`}},
		{"no-store", 200, []string{"Cache-Control: no-store"}},
		{"no-cache", 200, []string{"Cache-Control: no-cache"}},
		{"vary", 200, []string{"Vary: Accept, *"}},
		{"expired", 200, []string{"Cache-Control: max-age=0"}},
		{"expired", 200, []string{"Cache-Control: max-age=soon"}},
		{"expired", 200, []string{"Expires: 0"}},
		{"expired", 200, []string{"Cache-Control: max-age=3600", "Age: 7200, 0"}},
		{"expired", 200, []string{"Cache-Control: max-age=3600", "Age: 7200.0"}},
		{"expired", 200, []string{"Age: 7200"}},
		{"expired", 200, []string{"Expires: Thu, 18 Aug 2150 2:01:18 GMT"}},
		{"expired", 200, []string{"Expires: Thu, 18  Aug  2150 02:01:18 GMT"}},
		{"expired", 200, []string{"Expires: Thursday, 18-Aug-67 02:01:18 PST"}},
		{"expired", 200, []string{"Cache-Control: max-age=60", "Surrogate-Control: max-age=0"}},
		{"private", 200, []string{"Cache-Control: max-age=60", "CDN-Cache-Control: private"}},
		{"private", 200, []string{"Surrogate-Control: private"}},
		{"no-store", 200, []string{"CDN-Cache-Control: no-store;reason=1"}},
		{"no-store", 200, []string{"Surrogate-Control: no-store"}},
		{"no-store", 200, []string{"Cloudflare-CDN-Cache-Control: no-store"}},
		{"no-cache", 200, []string{"CDN-Cache-Control: no-cache"}},
		{"status", 302, nil},
		{"status", 401, nil},
		{"status", 429, []string{"Cache-Control: max-age=60"}},
		{"failed", 503, []string{"Cache-Control: max-age=60"}},
		{"failed", 200, []string{"Content-Length: 4"}},
		{"too-large", 200, []string{"Content-Length: 2000000"}},
	} {
		s := newSite(t, defaults, answering(c.status, "tea", c.headers...))
		s.get("/").want(c.status, "tea", append(c.headers, wasMiss+"; detail="+c.why, "Etag: ")...)
		s.get("/").want(c.status, "tea", c.headers...)
		s.wantCalls(2)
	}

	s := newSite(t, defaults, func(w http.ResponseWriter, _ *http.Request) { w.Header()["set-cookie"] = []string{"a=b"} })
	s.get("/").want(200, "", wasMiss+"; detail=set-cookie")

	const expires = "Expires: Thu, 18 Aug 2150 02:01:18 GMT"
	newSite(t, defaults, answering(200, "", expires, expires)).get("/").want(200, "", wasMiss+"; detail=expired")
}

func echoCredentials(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Header.Get("Cookie"), r.Header.Get("Authorization"))
}

func TestRequestsThatTheCacheCannotJudgeGoToTheHandler(t *testing.T) {
	s := newSite(t, defaults, echoCredentials)
	const bypassed = "Cache-Status: Larder; fwd=bypass; detail="
	for range 2 {
		s.get("/", "Cookie: ann").want(200, "ann", bypassed+"credentials")
		s.get("/", "Authorization: bob").want(200, "bob", bypassed+"credentials")
		s.get("/", "X-API-Key: cy").want(200, "", bypassed+"credentials")
		s.get("/", "X-Auth-Token: di").want(200, "", bypassed+"credentials")
		s.get("/", "Upgrade: websocket").want(200, "", bypassed+"upgrade")
		s.get("/", "Cache-Control: no-store").want(200, "", bypassed+"no-store")
		s.send(t.Context(), "OPTIONS", "/").want(200, "", "Cache-Status: Larder; fwd=method")
		s.handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("GET", "/", strings.NewReader("a query")))
		s.get("/").want(200, "")
	}
	s.wantCalls(17)
}

func TestEachVisitorHasItsOwnResponsesAndRedisNeverSeesTheID(t *testing.T) {
	redis := testserver.StartRedis(t)
	s := siteOn(t, clientOn(t, redis), larderhttp.CacheOptions{Visitor: func(r *http.Request) (string, bool) {
		return r.Header.Get("Cookie"), r.Header.Get("Authorization") == ""
	}}, echoCredentials)
	for _, status := range []string{wasMiss, wasHit} {
		s.get("/cart", "Cookie: session-ann").want(200, "session-ann", status)
		s.get("/cart", "Cookie: session-bob").want(200, "session-bob", status)
		s.get("/cart").want(200, "", status)
		s.get("/cart", "Authorization: admin").want(200, "admin")
	}
	s.wantCalls(5)
	if keys := strings.Join(redis.Client().Keys(t.Context(), "*").Val(), " "); strings.Count(keys, "larder:page:/cart") != 3 || strings.Contains(keys, "session-") {
		t.Errorf("Redis has %s", keys)
	}
}

func TestNoURLGetsTheResponseOfAnother(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, r.TLS != nil, r.URL.RequestURI(), r.Header["X-Forwarded-Host"], r.Header["X-Forwarded-Proto"])
	}
	s, bare := siteOn(t, clientOn(t, testserver.StartRedis(t)), defaults, echo), &site{t: t, handler: http.HandlerFunc(echo)}
	long := strings.Repeat("x:", 50_000)
	requests := [][]string{
		{"/a/b"}, {"/a%2Fb"}, {"/a%2fb"}, {"/a/b/"}, {"/a//b"}, {"/A/b"}, {"/a/b?"}, {"/a%3Fb"}, {"/a?b"}, {"/%ff"}, {"/%fe"},
		{"/?a=1&b=2"}, {"/?b=2&a=1"}, {"/?a=1&a=2"}, {"/?a=2&a=1"}, {"/?a=1;b=2"},
		{"http://other.example/a/b"}, {"https://other.example/a/b"}, {"http://other.example:81/a/b"},
		{"/a/b", "X-Forwarded-Host: https"}, {"/a/b", "X-Forwarded-Proto: https"},
		{"/" + long + "1"}, {"/" + long + "2"}, {"http://" + strings.Repeat("h", 9000) + "/"},
	}
	for _, status := range []string{wasMiss, wasHit} {
		for _, r := range requests {
			s.get(r[0], r[1:]...).want(200, bare.get(r[0], r[1:]...).body, status)
		}
	}
}

func TestAURLThatOuterMiddlewareRewritesIsKeptApartAndInvalidatedAsTheClientSpellsIt(t *testing.T) {
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) })
	cached := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path += r.Header.Get("Language")
		cached.ServeHTTP(w, r)
	})
	s.get("/help/", "Language: de").want(200, "/help/de")
	s.get("/help/", "Language: fr").want(200, "/help/fr")
	s.get("/help/", "Language: de").want(200, "/help/de", wasHit)
	if err := s.pages.Invalidate(t.Context(), "/help/"); err != nil {
		t.Fatal(err)
	}
	s.get("/help/", "Language: de").want(200, "/help/de", wasMiss)
}

func TestIgnoredParametersShareAnEntryAndCannotGetIntoIt(t *testing.T) {
	s := newSite(t, larderhttp.CacheOptions{IgnoreQuery: []string{"utm_*", "ref"}}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.RequestURI, " ", r.URL.RawQuery)
	})
	s.get("/?utm_source=mail&q=tea&ref").want(200, "/?q=tea q=tea", wasMiss)
	s.get("/?q=tea").want(200, "/?q=tea q=tea", wasHit)
	s.get("/?q=tea&refs=1").want(200, "/?q=tea&refs=1 q=tea&refs=1", wasMiss)
	s.get("/?ref=1").want(200, "/ ", wasMiss)
	s.get("/").want(200, "/ ", wasHit)
}

func TestAFirstRequestForLessThanTheWholeDoesNotShortenTheEntry(t *testing.T) {
	const body = "0123456789"
	content := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "a.txt", time.Unix(1e9, 0), strings.NewReader(body))
	}
	for _, h := range []http.HandlerFunc{content, answering(200, body, `ETag: "v1"`, "Last-Modified: Sun, 09 Sep 2001 01:46:40 GMT")} {
		for _, c := range []struct {
			method, header string
			status         int
			body           string
		}{
			{"HEAD", "Accept: */*", 200, ""},
			{"GET", "Range: bytes=2-4", 206, "234"},
			{"GET", `If-None-Match: "v0", W/"v1"`, 304, ""},
			{"GET", "If-Modified-Since: Sun, 09 Sep 2001 01:46:40 GMT", 304, ""},
			{"GET", `If-Match: "v0"`, 412, ""},
		} {
			s := newSite(t, defaults, h)
			s.send(t.Context(), c.method, "/", c.header).want(c.status, c.body)
			s.get("/").want(200, body, `Etag: "v1"`, "Content-Length: 10")
			s.send(t.Context(), c.method, "/", c.header).want(c.status, c.body, wasHit)
		}
	}
}

func TestConditionsAndRangesUseTheETagThatTheCacheAdds(t *testing.T) {
	s := newSite(t, defaults, answering(200, "0123456789"))
	etag := s.get("/").header.Get("Etag")
	s.get("/", `If-None-Match: "other"`, "If-None-Match: "+etag).want(304, "", "Etag: "+etag)
	s.get("/", `If-None-Match: "other"`).want(200, "0123456789")
	s.get("/", "Range: bytes=-2", "If-Range: "+etag).want(206, "89", "Content-Range: bytes 8-9/10")
	s.get("/", "Range: bytes=-2", `If-Range: "other"`).want(200, "0123456789")
	s.get("/", "Range: lines=1-2").want(200, "0123456789")
	s.send(t.Context(), "HEAD", "/", "Range: bytes=0-1").want(200, "", "Content-Length: 10")
	if r := s.get("/", "Range: bytes=20-"); r.status != 416 {
		t.Errorf("a range past the end got %d", r.status)
	}
	s.wantCalls(1)

	missing := newSite(t, defaults, answering(404, "gone"))
	missing.get("/", "If-None-Match: *", "Range: bytes=0-1").want(404, "gone")
	private := newSite(t, defaults, answering(200, "mine", `ETag: "v1"`, "Cache-Control: private"))
	private.get("/", `If-None-Match: "v1"`).want(304, "")
}

func TestTextIsCompressedForClientsThatAcceptIt(t *testing.T) {
	body := "<html>" + strings.Repeat("tea ", 1000)
	s := newSite(t, defaults, answering(200, body))
	packed := s.get("/", "Accept-Encoding: br, GZIP;q=0.5")
	packed.want(200, packed.body, "Content-Encoding: gzip", "Vary: Accept-Encoding", "Content-Type: text/html; charset=utf-8")
	z, err := gzip.NewReader(strings.NewReader(packed.body))
	if err != nil {
		t.Fatal(err)
	}
	if text, err := io.ReadAll(z); err != nil || string(text) != body {
		t.Errorf("it unpacks to %d bytes: %v", len(text), err)
	}
	s.get("/", "Accept-Encoding: *").want(200, packed.body)
	s.get("/", "Accept-Encoding: gzip", "If-None-Match: "+packed.header.Get("Etag")).want(304, "", "Vary: Accept-Encoding")
	s.get("/", "Accept-Encoding: gzip", "Range: bytes=0-5").want(206, "<html>", "Content-Encoding: ")
	for _, accepted := range []string{"", "br", "gzip;q=0", "*, gzip; q=0.0"} {
		plain := s.get("/", "Accept-Encoding: "+accepted).want(200, body, "Content-Encoding: ", "Vary: Accept-Encoding")
		if plain.header.Get("Etag") == packed.header.Get("Etag") {
			t.Error("two encodings have one strong ETag")
		}
	}
	s.wantCalls(1)

	for _, header := range []string{"Content-Type: image/png", "Cache-Control: no-transform", "Content-Digest: sha-256=:x:"} {
		newSite(t, defaults, answering(200, body, header)).get("/", "Accept-Encoding: gzip").want(200, body)
	}
}

func TestAHandlersOwnEncodingGoesOnlyToThoseWhoAskedForIt(t *testing.T) {
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") == "br" {
			w.Header().Set("Content-Encoding", "br")
		}
	})
	s.get("/", "Accept-Encoding: br").want(200, "", "Content-Encoding: br")
	s.get("/").want(200, "", "Content-Encoding: ")
}

func TestOuterAndHopByHopHeadersAreNotReplayed(t *testing.T) {
	s := newSite(t, defaults, answering(200, "tea", "Connection: x-hop", "X-Hop: 1", "Keep-Alive: timeout=5", "Link: <b>", "Vary: Accept", "X-Kept: \xe9"))
	cached := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("Origin"); id != "" {
			headersOf(w.Header(), []string{"X-Request-Id: " + id, "Access-Control-Allow-Origin: " + id, "Vary: Origin", "Link: <" + id + ">"})
		}
		cached.ServeHTTP(w, r)
		w.Header()["X-Kept"][0] = "changed in place"
	})
	s.get("/", "Origin: 1").want(200, "tea", "X-Request-Id: 1")
	s.get("/", "Origin: 2").want(200, "tea", wasHit, "X-Request-Id: 2", "Access-Control-Allow-Origin: 2", "Vary: Origin, Accept", "Link: <2>, <b>")
	s.get("/").want(200, "tea", wasHit, "X-Request-Id: ", "Access-Control-Allow-Origin: ", "Connection: ", "X-Hop: ", "Keep-Alive: ", "X-Kept: \xe9")
}

func TestWhatOuterMiddlewareSaysOfAResponseCounts(t *testing.T) {
	type secret struct{}
	for outer, calls := range map[string]int64{"Vary: Cookie": 2, "Set-Cookie: csrf=1": 3, "Cache-Control: private": 3, "CDN-Cache-Control: no-store": 3} {
		s := newSite(t, everyoneAlike, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Context().Value(secret{})) })
		cached := s.handler
		s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			headersOf(w.Header(), []string{outer})
			cached.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), secret{}, r.Header.Get("Cookie"))))
		})
		for _, who := range []string{"ann", "bob", "ann"} {
			s.get("/", "Cookie: "+who).want(200, who)
		}
		s.wantCalls(calls)
	}
}

func TestAResponseEndsWithWhatItReadAndWithItsURL(t *testing.T) {
	var names *larder.Cache[int, string]
	s := newSite(t, larderhttp.CacheOptions{IgnoreQuery: []string{"ref"}}, func(w http.ResponseWriter, r *http.Request) {
		larder.DependsOn(r.Context(), larder.Tag("teas"))
		name, _ := names.Get(r.Context(), 1)
		if r.Method == http.MethodDelete {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, name)
	})
	names, err := larder.New(s.Client, "name", func(context.Context, int) (string, error) { return "tea", nil }, larder.Options[int, string]{})
	if err != nil {
		t.Fatal(err)
	}
	const target = "/th%C3%A9?n=1"
	ctx := t.Context()
	for _, invalidate := range []func() error{
		func() error { return nil },
		func() error { return names.Invalidate(ctx, 1) },
		func() error { return s.Client.Invalidate(ctx, larder.Tag("teas")) },
		func() error { return s.pages.Invalidate(ctx, target) },
		func() error { return s.pages.Invalidate(ctx, "https://shop.example/thé?n=1&ref=2#top") },
		func() error { return s.pages.Clear(ctx) },
		func() error { s.send(ctx, "PUT", target); return nil },
	} {
		if err := invalidate(); err != nil {
			t.Fatal(err)
		}
		for _, status := range []string{wasMiss, wasHit} {
			s.get(target).want(200, "tea", status)
			s.get("http://other.example"+target).want(200, "tea", status)
		}
	}
	s.send(ctx, "DELETE", target).want(403, "tea")
	s.get(target).want(200, "tea", wasHit)
	if err := s.pages.Invalidate(ctx, "shop.example/a", target); err == nil || !strings.Contains(err.Error(), "URL 1 of 2") {
		t.Errorf("a URL without a scheme: %v", err)
	}
	s.get(target).want(200, "tea", wasMiss)
}

func TestInstancesShareALoadAnETagAndTheCommandsInvalidation(t *testing.T) {
	testserver.SkipIfShort(t)
	redis, release := testserver.StartRedis(t), make(chan struct{})
	h := func(w http.ResponseWriter, r *http.Request) {
		<-release
		answering(200, "tea", "X-Name: \xe9")(w, r)
	}
	clientB := clientOn(t, redis)
	a, b := siteOn(t, clientOn(t, redis), defaults, h), siteOn(t, clientB, defaults, h)
	first := a.start(t.Context(), "/products/3?x=1")
	a.awaitCalls(1)
	second := b.start(t.Context(), "/products/3?x=1")
	close(release)
	etag := "Etag: " + (<-first).header.Get("Etag")
	(<-second).want(200, "tea", wasHit, etag, "X-Name: \xe9")
	b.wantCalls(0)

	command := testserver.StartProcess(t, []string{"REDIS_URL=" + redis.URL(), "LARDER_NAMESPACE=larder"},
		testserver.Build(t, "github.com/larder-cache/larder/cmd/larder"), "invalidate", "page:/products/3?x=1")
	if command.Wait() != 0 {
		t.Fatal(command.Output())
	}
	if err := clientB.Sync(t.Context()); err != nil {
		t.Fatal(err)
	}
	b.get("/products/3?x=1").want(200, "tea", wasMiss, etag)
}

func TestPatternsPathValuesAndTheMonitorWorkOnEitherSideOfAServeMux(t *testing.T) {
	const pattern = "GET /products/{id}/{rest...}"
	for _, inside := range []bool{false, true} {
		env := lardertest.New(t, larder.Config{})
		s, mux := siteOn(t, env.Client, defaults, nil), http.NewServeMux()
		var page, routes http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Pattern, r.PathValue("id"))
		}), mux
		if inside {
			page = s.pages.Middleware(page)
		} else {
			routes = s.pages.Middleware(mux)
		}
		mux.Handle(pattern, page)
		monitor, err := larderhttp.New(env.Client, larderhttp.Config{})
		if err != nil {
			t.Fatal(err)
		}
		s.handler = monitor.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			routes.ServeHTTP(w, r)
			if r.Pattern != pattern || r.PathValue("id") != "3" || r.PathValue("rest") != "a/b" {
				t.Errorf("outer middleware sees %q, %q and %q", r.Pattern, r.PathValue("id"), r.PathValue("rest"))
			}
		}))
		for range 4 {
			s.get("/products/3/a/b").want(200, pattern+"3")
		}
		if got := monitor.Routes(); len(got) != 1 || got[0].Route != pattern || got[0].Hits != 3 || got[0].Misses != 1 {
			t.Errorf("the monitor has %+v", got)
		}
	}
}

func TestNewCacheNamesABadOption(t *testing.T) {
	client := lardertest.New(t, larder.Config{}).Client
	for want, opts := range map[string]larderhttp.CacheOptions{
		"TTL": {TTL: 60}, "MaxBody": {MaxBody: 5 << 20}, "MaxBytes": {MaxBytes: -1}, "IgnoreQuery": {IgnoreQuery: []string{"a,b"}},
		"IgnoreHeaders": {IgnoreHeaders: []string{"X-Id: 1"}}, "Visitor": {IgnoreHeaders: []string{"cookie"}},
	} {
		if _, err := larderhttp.NewCache(client, "page", opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
	if _, err := larderhttp.NewCache(nil, "page", defaults); err == nil {
		t.Error("a nil client was accepted")
	}
}

func TestAHeadsOwnRouteIsNeitherStoredForGetNorLost(t *testing.T) {
	s, mux := newSite(t, defaults, nil), http.NewServeMux()
	mux.Handle("HEAD /inside", s.pages.Middleware(answering(200, "")))
	mux.Handle("GET /inside", s.pages.Middleware(answering(200, "tea")))
	s.handler = mux
	s.send(t.Context(), "HEAD", "/inside").want(200, "", wasMiss+"; detail=partial")
	s.get("/inside").want(200, "tea", wasMiss)

	mux = http.NewServeMux()
	mux.Handle("HEAD /outside", answering(204, ""))
	s.handler = s.pages.Middleware(mux)
	for range 2 {
		s.send(t.Context(), "HEAD", "/outside").want(204, "", "Allow: ")
		s.get("/outside").want(405, "Method Not Allowed\n")
	}
}

func TestTheETagOfACompressedCopyPassesTheHandlersIfMatch(t *testing.T) {
	body := strings.Repeat("tea ", 1000)
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(body))
	})
	packed := s.get("/", "Accept-Encoding: gzip")
	etag := packed.header.Get("Etag")
	if etag == `"v1"` {
		t.Error("two encodings have one strong ETag")
	}
	s.get("/", "Accept-Encoding: gzip", `If-Match: "v1"`).want(200, body, wasHit)
	s.send(t.Context(), "PUT", "/", `If-Match: "v0"`).want(412, "")
	s.send(t.Context(), "PUT", "/", `If-Match: "v0"`, "If-Match: "+etag).want(200, body)
	s.get("/", "Accept-Encoding: gzip", "If-Match: "+etag).want(200, packed.body, wasMiss)
}

func TestAHandlersVaryCountsWhenOuterMiddlewareSetTheSame(t *testing.T) {
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/mine" {
			answering(200, "", "Cache-Control: private", "Vary: Accept")(w, r)
			return
		}
		w.Header().Set("Vary", "Origin")
		fmt.Fprint(w, r.Header.Get("Origin"))
	})
	cached := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Origin")
		cached.ServeHTTP(w, r)
	})
	for _, origin := range []string{"a", "b", "a"} {
		s.get("/", "Origin: "+origin).want(200, origin)
	}
	s.wantCalls(2)
	s.get("/mine").want(200, "", "Vary: Origin, Accept")
}

func TestAResponseThatItsLoadKeepsOutOfTheCacheSaysSo(t *testing.T) {
	s := newSite(t, defaults, func(_ http.ResponseWriter, r *http.Request) { larder.DoNotStore(r.Context()) })
	for range 2 {
		s.get("/").want(200, "", wasMiss+"; detail=do-not-store")
	}
}

func TestAHandlerThatIsWrappedTwiceStillAnswers(t *testing.T) {
	s := newSite(t, defaults, answering(200, "tea"))
	s.handler = s.pages.Middleware(s.handler)
	for range 3 {
		s.get("/").want(200, "tea")
	}
}

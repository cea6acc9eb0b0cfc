package larderhttp_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/testserver"
	"github.com/larder-cache/larder/larderhttp"
)

// everyoneAlike is for pages that ignore cookies.
var everyoneAlike = larderhttp.CacheOptions{Visitor: func(*http.Request) (string, bool) { return "", true }}

// around puts middleware outside the site's cache.
func (s *site) around(middleware func(w http.ResponseWriter, r *http.Request, cached http.Handler)) *site {
	cached := s.handler
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { middleware(w, r, cached) })
	return s
}

func TestAHeaderThatTheHandlerReadsKeepsVisitorsApartWithoutVary(t *testing.T) {
	t.Parallel()
	for _, opts := range []larderhttp.CacheOptions{defaults, everyoneAlike} {
		for _, name := range []string{"X-User-Id", "X-Forwarded-User", "Proxy-Authorization", "Origin", "Baggage", "Accept", "Accept-Language", "Forwarded"} {
			s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Cache-Control", "max-age=60")
				fmt.Fprint(w, strings.ToUpper(r.Header.Get(name)))
			})
			for _, status := range []string{wasMiss, wasHit} {
				s.get("/").want(200, "", status)
				s.get("/", name+": ann").want(200, "ANN", status)
				s.get("/", name+": bob").want(200, "BOB", status)
			}
		}
	}
}

func TestWhatOnlyLooksLikeAnotherSpellingIsKeptApart(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, answering(200, "tea"))
	for _, headers := range [][]string{
		nil, {"Accept: text/html"}, {"Accept: text/html, application/json"}, {"Accept: text/html;q=0.1, */*"}, {"Accept: application/xml, text/html"},
		{"Accept-Language: de,en;q=0.5"}, {"Accept-Language: en,de;q=0.5"}, {"Accept-Language: de;q=0.5,en"}, {"Accept-Language: de,en;q=0"}, {"Accept-Language: de,en"},
		{"Forwarded: for=192.0.2.7;host=a.example"}, {"Forwarded: for=192.0.2.7;host=b.example"}, {`Forwarded: host="a;for=1"`}, {`Forwarded: host="a;for=2"`},
		{"A: b", "C: d"}, {"A: b, d"}, {"A: b", "A: d"}, {"A: d", "A: b"}, {"A: "},
	} {
		s.get("/", headers...).want(200, "tea", wasMiss)
	}
}

var browsers = [][]string{
	{
		"User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
		"Accept-Language: en-US,en;q=0.9", "Accept-Encoding: gzip, deflate, br, zstd", "Cache-Control: max-age=0", "Priority: u=0, i",
		`Sec-Ch-Ua: "Chromium";v="140", "Not=A?Brand";v="24"`, "Sec-Ch-Ua-Mobile: ?0", `Sec-Ch-Ua-Platform: "Windows"`,
		"Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: same-origin", "Sec-Fetch-User: ?1", "Upgrade-Insecure-Requests: 1",
		"Referer: https://shop.example/", "X-Forwarded-For: 203.0.113.7, 10.0.0.1", "X-Forwarded-Proto: https", "Forwarded: for=203.0.113.7;proto=https",
		"Traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "X-Request-Id: 7f3e9a10",
		"X-Amzn-Trace-Id: Root=1-67891233-abcdef012345678912345678", "Cf-Ray: 230b030023ae2822-SJC",
	}, {
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", "Accept-Language: en-US,en;q=0.5", "Accept-Encoding: gzip, deflate, br",
		"Dnt: 1", "Te: trailers", "Connection: keep-alive", "Sec-Fetch-Site: none", "X-Forwarded-For: 198.51.100.23", "X-Forwarded-Proto: https",
		`Forwarded: for="[2001:db8::17]:4711";by=10.0.0.2;proto=https`, "X-Request-Id: 11c4d2be", "Cf-Ray: 230b030023ae2823-FRA",
	},
}

func TestOrdinaryBrowsersBehindALoadBalancerShareAPage(t *testing.T) {
	t.Parallel()
	const page = `<script>document.title = "Windows"</script><a href="https://shop.example/teas">same-origin, en-US, 1203.0.113.77</a>`
	for _, headers := range [][]string{nil, {"Vary: Accept-Encoding"}} {
		s := newSite(t, defaults, answering(200, page, headers...))
		s.get("/", browsers[0]...).want(200, page, wasMiss)
		s.get("/", browsers[1]...).want(200, page, wasHit)
	}

	images := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "image/png")
		if strings.Contains(r.Header.Get("Accept"), "image/avif") {
			w.Header().Set("Content-Type", "image/avif")
		}
	})
	for range 2 {
		images.get("/", browsers[0]...).want(200, "", "Content-Type: image/avif")
		images.get("/", browsers[1]...).want(200, "", "Content-Type: image/png")
	}
	images.wantCalls(2)
}

func TestAResponseThatRepeatsWhatTheKeyLeavesOutIsNotStored(t *testing.T) {
	t.Parallel()
	type repeat = func(w http.ResponseWriter, text string)
	ways := map[string]repeat{
		"body":   func(w http.ResponseWriter, text string) { fmt.Fprint(w, "you: ", text, ".") },
		"header": func(w http.ResponseWriter, text string) { w.Header().Set("X-Seen", text) },
		"JSON":   func(w http.ResponseWriter, text string) { _ = json.NewEncoder(w).Encode("\n" + text) },
		"redirect": func(w http.ResponseWriter, text string) {
			w.Header().Set("Location", "/?to="+url.QueryEscape(" "+text))
		},
		"HTML": func(w http.ResponseWriter, text string) {
			_ = template.Must(template.New("").Parse("<p>{{.}}")).Execute(w, text)
		},
		"link": func(w http.ResponseWriter, text string) {
			_ = template.Must(template.New("").Parse(`<a href="/?to={{.}}">`)).Execute(w, text)
		},
		"script": func(w http.ResponseWriter, text string) {
			_ = template.Must(template.New("").Parse(`<script>x = "{{.}}"</script>`)).Execute(w, text)
		},
		"gzip": func(w http.ResponseWriter, text string) {
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			fmt.Fprint(z, strings.Repeat("tea ", 100), text)
			z.Close()
		},
	}
	for _, c := range []struct{ header, repeated string }{
		{"User-Agent: Browser/1.0 (a+b; <c>)", "Browser/1.0 (a+b; <c>)"},
		{"Referer: https://mail.example/?user=ann&n=1", "https://mail.example/?user=ann&n=1"},
		{"X-Forwarded-For: 203.0.113.7, 10.0.0.1", "203.0.113.7"},
		{`Forwarded: for="[2001:db8::17]:4711"`, "2001:db8::17"},
		{"X-Request-Id: r-7", "r-7"},
		{"Traceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "0af7651916cd43dd8448eb211c80319c"},
		{"Cookie: theme=dark; session=q8Zr1kLm", "q8Zr1kLm"},
		{"Authorization: Bearer opensesame", "opensesame"},
		{"Accept: */*", "192.0.2.1"}, // httptest's RemoteAddr
	} {
		for name, way := range ways {
			s := newSite(t, everyoneAlike, func(w http.ResponseWriter, _ *http.Request) { way(w, c.repeated) })
			for range 2 {
				if got := s.get("/", c.header).header.Get("Cache-Status"); !strings.HasSuffix(got, "detail=echo") {
					t.Errorf("%s, in the %s: %s", c.header, name, got)
				}
			}
		}
	}
}

func TestAResponseMayRepeatWhatItVariesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) { answering(200, r.UserAgent(), "Vary: User-Agent")(w, r) })
	s.get("/", "User-Agent: first/1.0").want(200, "first/1.0", wasMiss)
	s.get("/", "User-Agent: second/1.0").want(200, "second/1.0", "Cache-Status: Larder; fwd=vary-miss")
	s.get("/", "User-Agent: second/1.0").want(200, "second/1.0", wasHit)
}

func TestAResponseThatRepeatsAnIDFromOuterMiddlewareIsNotStored(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, w.Header().Get("X-Request-Id")) })
	s.around(func(w http.ResponseWriter, r *http.Request, cached http.Handler) {
		w.Header().Set("X-Request-Id", "7f3e9a10")
		cached.ServeHTTP(w, r)
	}).get("/").want(200, "7f3e9a10", wasMiss+"; detail=echo")
}

func TestAHandlerIsAskedForACompressionThatCanBeSearched(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Accept-Encoding"), "br") {
			w.Header().Set("Content-Encoding", "br")
		}
		fmt.Fprint(w, "tea")
	})
	s.get("/", "Accept-Encoding: br", "User-Agent: first/1.0").want(200, "tea", "Content-Encoding: br", wasMiss+"; detail=encoded")
	s.get("/", "Accept-Encoding: gzip, br").want(200, "tea", "Content-Encoding: ", wasMiss)
	s.get("/", "Accept-Encoding: gzip, br").want(200, "tea", wasHit)
}

type (
	userKey    struct{}
	contextKey struct{ name string }
)

// signIn moves the visitor's name from Authorization to the context.
func signIn(key any) func(http.ResponseWriter, *http.Request, http.Handler) {
	return func(w http.ResponseWriter, r *http.Request, cached http.Handler) {
		user := r.Header.Get("Authorization")
		r.Header.Del("Authorization")
		if user != "" {
			r = r.WithContext(context.WithValue(r.Context(), key, user))
		}
		cached.ServeHTTP(w, r)
	}
}

func greeting(key any) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/me" {
			ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
			defer cancel()
			user, _ := ctx.Value(key).(string)
			fmt.Fprint(w, "hello ", user)
		}
	}
}

func TestAResponseMadeFromAnOuterContextValueIsNotShared(t *testing.T) {
	t.Parallel()
	const bypassed = "Cache-Status: Larder; fwd=bypass; detail=context"
	for _, key := range []any{userKey{}, "user", 7, &contextKey{"user"}, new(int)} {
		s := newSite(t, defaults, greeting(key)).around(signIn(key))
		s.get("/me", "Authorization: ann").want(200, "hello ann", wasMiss+"; detail=context")
		s.get("/about", "Authorization: ann").want(200, "", wasMiss)
		s.get("/about", "Authorization: bob").want(200, "", wasHit)

		// What was made for a request without the value is for such requests alone.
		s.get("/me").want(200, "hello ", wasMiss)
		s.get("/me", "Authorization: bob").want(200, "hello bob", bypassed)
		s.get("/me").want(200, "hello ", wasHit)
	}
}

func TestAnotherInstanceKeepsAGuestsPageFromASignedInVisitor(t *testing.T) {
	t.Parallel()
	redis, key := testserver.StartRedis(t), &contextKey{"user"}
	a := siteOn(t, clientOn(t, redis), defaults, greeting(key)).around(signIn(key))
	b := siteOn(t, clientOn(t, redis), defaults, greeting(key)).around(signIn(key))
	a.get("/me").want(200, "hello ", wasMiss)
	for range 2 {
		b.get("/me", "Authorization: bob").want(200, "hello bob")
	}
	b.get("/me").want(200, "hello ", wasHit)
}

func TestAWaitingRequestDoesNotGetAPageMadeFromAnothersContext(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"ann", ""} {
		release := make(chan struct{})
		s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
			<-release
			greeting(userKey{})(w, r)
		}).around(signIn(userKey{}))
		leader := s.start(t.Context(), "/me", "Authorization: "+first)
		s.awaitCalls(1)
		waiter := s.start(t.Context(), "/me", "Authorization: bob")
		close(release)
		(<-leader).want(200, "hello "+first)
		(<-waiter).want(200, "hello bob")
	}
}

func TestVisitorCoversTheContext(t *testing.T) {
	t.Parallel()
	s := newSite(t, larderhttp.CacheOptions{Visitor: func(r *http.Request) (string, bool) {
		user, _ := r.Context().Value(userKey{}).(string)
		return user, true
	}}, greeting(userKey{})).around(signIn(userKey{}))
	for _, status := range []string{wasMiss, wasHit} {
		s.get("/me", "Authorization: ann").want(200, "hello ann", status)
		s.get("/me", "Authorization: bob").want(200, "hello bob", status)
	}
}

func TestValuesOfTheServerOfLarderAndOfInnerMiddlewareDoNotStopSharing(t *testing.T) {
	t.Parallel()
	s := newSite(t, defaults, func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithValue(r.Context(), userKey{}, "tea")
		larder.DependsOn(ctx, larder.Tag("teas"))
		if ctx.Value(http.ServerContextKey) != nil && ctx.Value(http.LocalAddrContextKey) != nil {
			fmt.Fprint(w, ctx.Value(userKey{}))
		}
	})
	server := s.listen()
	for _, status := range []string{wasMiss, wasHit} {
		r, _ := fetchFrom(t, server)
		r.want(200, "tea", status)
	}
}

func TestAFormThatOuterMiddlewareChangesIsInTheKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, everyoneAlike, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.FormValue("user")) })
	s.around(func(w http.ResponseWriter, r *http.Request, cached http.Handler) {
		r.Form = url.Values{"user": {r.Header.Get("Authorization")}}
		r.Header.Del("Authorization")
		cached.ServeHTTP(w, r)
	})
	for _, status := range []string{wasMiss, wasHit} {
		s.get("/", "Authorization: ann").want(200, "ann", status)
		s.get("/", "Authorization: bob").want(200, "bob", status)
	}
}

// A lateHeader adds a header at the last moment, as session middleware does.
type lateHeader struct {
	http.ResponseWriter
	line      string
	onlyWrite bool // it holds the status back until there is a body, as gin does
	sent      bool
}

func (l *lateHeader) WriteHeader(status int) {
	if !l.onlyWrite {
		l.send(status)
	}
}

func (l *lateHeader) Write(p []byte) (int, error) {
	l.send(http.StatusOK)
	return l.ResponseWriter.Write(p)
}

func (l *lateHeader) Unwrap() http.ResponseWriter { return l.ResponseWriter }

func (l *lateHeader) send(status int) {
	if !l.sent {
		l.sent = true
		headersOf(l.Header(), []string{l.line})
		l.ResponseWriter.WriteHeader(status)
	}
}

func TestWhatOuterMiddlewareAddsAsTheHeaderIsWrittenCounts(t *testing.T) {
	t.Parallel()
	for line, shared := range map[string]bool{"Set-Cookie: session=1": false, "Cache-Control: private": false, "Server-Timing: total": true} {
		for _, how := range []string{"header", "write", "flush"} {
			release := make(chan struct{})
			var s *site
			s = newSite(t, everyoneAlike, func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, "token ", s.calls.Load())
				<-release
				if how == "flush" {
					_ = http.NewResponseController(w).Flush() // a failure shows in the body
				}
			}).around(func(w http.ResponseWriter, r *http.Request, cached http.Handler) {
				cached.ServeHTTP(&lateHeader{ResponseWriter: w, line: line, onlyWrite: how == "write"}, r)
			})
			first := s.start(t.Context(), "/")
			s.awaitCalls(1)
			waiting := s.start(t.Context(), "/")
			close(release)
			(<-first).want(200, "token 1", line)
			if shared {
				(<-waiting).want(200, "token 1")
				s.get("/").want(200, "token 1", wasHit)
			} else {
				(<-waiting).want(200, "token 2")
				s.get("/").want(200, "token 3")
			}
		}
	}
}

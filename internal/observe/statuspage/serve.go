package statuspage

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the template and the script
	"encoding/base64"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/addon"
	"github.com/larder-cache/larder/internal/observe/insight"
	"github.com/larder-cache/larder/internal/observe/words"
)

var (
	//go:embed page.html
	pageSource string

	//go:embed page.js
	pageScript string
)

// securityPolicy lets the page run its own script and fetch itself, and nothing else.
var securityPolicy = sync.OnceValue(func() string {
	sum := sha256.Sum256([]byte(pageScript))
	return "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; script-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
})

var pageTemplate = sync.OnceValues(func() (*template.Template, error) {
	return template.New("page").Funcs(template.FuncMap{
		"count":    words.Count,
		"duration": words.Duration,
		"ratio": func(hits, misses int64) string {
			return words.Percent(hitRatio(cacheUsage{Hits: hits, Misses: misses}, 0))
		},
		"clock":  func(t time.Time) string { return t.UTC().Format(time.TimeOnly) },
		"text":   validText,
		"spans":  spansOf,
		"script": func() template.JS { return template.JS(pageScript) },
	}).Parse(pageSource)
})

func validText(s string) string { return strings.ToValidUTF8(s, "\ufffd") }

// A span is a part of a sentence.
type span struct {
	Text string
	Code bool
}

// spansOf splits a sentence at the backticks that mark a command or a name.
func spansOf(sentence string) (spans []span) {
	for i, text := range strings.Split(validText(sentence), "`") {
		spans = append(spans, span{text, i%2 == 1})
	}
	return spans
}

// status is the JSON.
type status struct {
	Time         time.Time         `json:"time"`
	Problems     []problem         `json:"problems"`
	PastProblems []problem         `json:"past_problems"`
	Stats        larder.Stats      `json:"stats"`
	Routes       []RouteStats      `json:"routes"`
	History      []point           `json:"history"`
	Trackers     []insight.Tracker `json:"trackers"`
	insight.Summary

	now sample
}

func (m *Monitor) status() status {
	now, lasting, past := m.check(time.Now)
	return status{
		Time: now.at.UTC(), Problems: lasting, PastProblems: past, Stats: now.Stats, Routes: m.Routes(), History: m.history(),
		Trackers: now.trackers, Summary: insight.QueriesOf(addon.Of(m.client)).Summary(), now: now,
	}
}

// StatusPage returns the page, which answers in HTML or JSON.
func (m *Monitor) StatusPage() http.Handler { return http.HandlerFunc(m.serveStatus) }

func (m *Monitor) serveStatus(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	s := m.status()
	var body bytes.Buffer
	var err error
	switch format := r.URL.Query().Get("format"); {
	case strings.EqualFold(format, "json") || format == "" && strings.HasPrefix(r.Header.Get("Accept"), "application/json"):
		header.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(s)
	case format == "" || strings.EqualFold(format, "html"):
		header.Set("Content-Type", "text/html; charset=utf-8")
		var t *template.Template
		if t, err = pageTemplate(); err == nil {
			err = t.Execute(&body, m.newPage(s, r.URL.Query().Has("paused")))
		}
	default:
		http.Error(w, "format must be html or json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", securityPolicy())
	_, _ = body.WriteTo(w) // the browser may have left
}

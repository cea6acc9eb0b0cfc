package larderhttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

// A discardingWriter allocates nothing itself.
type discardingWriter struct{ header http.Header }

func (d discardingWriter) Header() http.Header         { return d.header }
func (d discardingWriter) WriteHeader(int)             {}
func (d discardingWriter) Write(p []byte) (int, error) { return len(p), nil }

func TestABrowsersHeadersAddNoAllocationToAHit(t *testing.T) {
	s := newSite(t, defaults, answering(200, "tea"))
	allocations := func(headers []string) float64 {
		w, r := discardingWriter{http.Header{}}, httptest.NewRequest("GET", "/", nil)
		headersOf(r.Header, headers)
		return testing.AllocsPerRun(200, func() { // its first, uncounted run is the miss
			clear(w.header)
			s.handler.ServeHTTP(w, r)
		})
	}
	bare, browser := allocations(nil), allocations(browsers[0])
	t.Logf("a hit allocates %v times, and %v for a browser", bare, browser)
	if browser > bare {
		t.Error("the headers cost an allocation")
	}
}
